"""Reads and runs the examples that the pages under docs/ print."""

import re
import sys
import types
from pathlib import Path

DOCS = Path(__file__).resolve().parents[3] / "docs"

_BLOCK = re.compile(r"(?:<!-- example: (\S+) -->\n)?```\w+\n(.*?)```", re.DOTALL)


def examples(page):
    """The page's blocks of code, by the name in the comment above each, or by "" without one."""
    return dict(_BLOCK.findall((DOCS / page).read_text()))


def run(page, example, **names):
    """Runs a Python example that is given `names`, and returns every name that it then has."""
    # Dynamo imports the module of a function that it compiles.
    module = sys.modules["example"] = types.ModuleType("example")
    vars(module).update(names)
    exec(compile(examples(page)[example], f"{page}: {example}", "exec"), vars(module))
    return vars(module)
