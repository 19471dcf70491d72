"""The benchmark's rows: each module here defines `cases()`."""

import importlib
import pkgutil

from benchmarks.case import Case


def all_cases() -> list[Case]:
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    modules = [importlib.import_module(f"{__name__}.{name}") for name in names]
    return [case for module in modules for case in module.cases()]
