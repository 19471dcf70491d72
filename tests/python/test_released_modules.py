"""Modules that release 1 pickled, scripted or exported open and give the same results.

`fixtures/release-1/` was written by that release, and is never rewritten. `modules.pt` holds each
module with its inputs and outputs. The other files hold one model that calls them all.
"""

from pathlib import Path

import pytest
import torch
from harness import calls
from test_saved_models import breaks

from lossops import torchscript

RELEASE = Path(__file__).parent / "fixtures/release-1"


@pytest.fixture(scope="module")
def pickled():
    return torch.load(RELEASE / "modules.pt", weights_only=False)


def assert_as_released(found, expected):
    torch.testing.assert_close(calls.as_tuple(found), calls.as_tuple(expected), rtol=1e-5, atol=0)


def test_a_pickled_module_runs_and_can_be_scripted(pickled):
    assert len(pickled) == 12
    for module, inputs, outputs in pickled:
        for variant in (module, torchscript.script(module)):
            assert_as_released(variant(*inputs), outputs)


def test_a_scripted_and_an_exported_model_train(pickled):
    expected = torch.stack([calls.total(outputs) for _, _, outputs in pickled])
    for model in (
        torchscript.load(RELEASE / "scripted.pt"),
        torch.export.load(RELEASE / "exported.pt2").module(),
    ):
        losses = model()
        assert_as_released(losses.detach(), expected)
        losses.sum().backward()
        assert [parameter.grad.any().item() for parameter in model.parameters()] == [True] * 12


def test_every_schema_has_only_gained_arguments_with_defaults():
    for released in map(torch._C.parse_schema, (RELEASE / "schemas.txt").read_text().splitlines()):
        current = getattr(torch.ops.lossops, released.name.removeprefix("lossops::")).default
        assert not breaks(released, current._schema), released
