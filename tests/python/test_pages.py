"""Every example on a page is run by a test, and by `make test` unless it is listed here."""

import ast
import re
from pathlib import Path

import pytest
from harness import pages
from harness.processes import TESTS

#: For each page, the examples that only `make test-all` runs.
LEFT_TO_TEST_ALL = {
    "deployment.md": {
        *("pip-folder", "pip-git", "pip-sdist", "pip-wheel", "cmake-build", "subdirectory"),
        *("aoti", "language-model", "pip-prebuilt"),
        *("compile_step.py", "trainer-build", "train-compiled", "own_trainer.cpp"),
    },
    "detection.md": set(),
    "distributed.md": {"sharded-head"},
    "embeddings.md": {"faces", "ranks"},
    "language_models.md": set(),
    "segmentation.md": {"ranks"},
    "trainers.md": {"trainer"},
}


def nodes_of_each_test(path):
    """Yields a test's syntax nodes, with those of the marks, fixtures and helpers in its file.

    A string that names a script beside the file brings in the script's nodes too.
    """
    body = ast.parse(path.read_text()).body
    defined = {x.name: x for x in body if isinstance(x, ast.FunctionDef)}
    defined |= {ast.unparse(x.targets[0]): x for x in body if isinstance(x, ast.Assign)}
    defined |= {x.name: ast.parse(x.read_text()) for x in path.parent.glob("run_*.py")}
    for test in (name for name in defined if name.startswith("test_")):
        names, nodes = [test, "pytestmark"], []
        for name in names:
            for node in ast.walk(defined[name]) if name in defined else ():
                nodes.append(node)
                used = {getattr(node, field, None) for field in ("id", "arg", "value")}
                names += used & defined.keys() - {*names}
        yield nodes


@pytest.mark.parametrize("page", LEFT_TO_TEST_ALL)
def test_every_example_of_a_page_is_run(page):
    examples = pages.examples(page).keys()
    assert "" not in examples, "a block of code has no <!-- example: name --> above it"
    named, named_in_make_test = set(), set()
    for path in set(TESTS.parent.rglob("test_*.py")) - {Path(__file__).resolve()}:
        for nodes in nodes_of_each_test(path):
            strings = {x.value for x in nodes if isinstance(x, ast.Constant)}
            # The tests in tests/deploy read their page without naming it.
            if page in strings or (page, path.parent.name) == ("deployment.md", "deploy"):
                named |= strings
                marks = {x.attr for x in nodes if isinstance(x, ast.Attribute)}
                named_in_make_test |= set() if marks & {"slow", "rebuild", "wheel"} else strings
    assert examples - named == set()
    assert examples - named_in_make_test == LEFT_TO_TEST_ALL[page]


def test_the_worked_example_quotes_the_code_as_it_is():
    page = (pages.DOCS / "architecture.md").read_text()
    excerpts = re.findall(r"<!-- from: (\S+) -->\n```cpp\n(.*?)```", page, re.DOTALL)
    assert len(excerpts) == page.count("```cpp") > 0
    for path, text in excerpts:
        assert text in (pages.DOCS.parent / path).read_text()
