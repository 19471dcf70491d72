"""The table of operators that drives the generic tests: each module here defines one `ROW`."""

import importlib
import pkgutil

_modules = (
    importlib.import_module(f"{__name__}.{module.name}")
    for module in pkgutil.iter_modules(__path__)
    if not module.name.startswith("_")
)
OPERATORS = [module.ROW for module in _modules]
BY_NAME = {op.name: op for op in OPERATORS}
FORMS = [(op, form) for op in OPERATORS for form in op.forms]
