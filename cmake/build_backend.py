"""scikit-build-core, which also fetches torch for a wheel if the user has none."""

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403

from target_torch import torch_to_fetch

Settings = dict[str, str | list[str]] | None


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    return build.get_requires_for_build_wheel(config_settings) + torch_to_fetch()


def get_requires_for_build_editable(config_settings: Settings = None) -> list[str]:
    return build.get_requires_for_build_editable(config_settings) + torch_to_fetch()
