"""Saves a model and the schema of each operator that has none yet. Run it once for a new operator.

What is there is never rewritten: it stands for the models that users have saved.
"""

from pathlib import Path

import torch
from harness import calls, scripting
from table import OPERATORS

import lossops  # noqa: F401

FIXTURES = Path(__file__).parent / "fixtures"
SCHEMAS = FIXTURES / "schemas.txt"


def model(op):
    """`forward()` runs each form of the operator; `expected()` has the reference's values."""
    torch.manual_seed(0)
    buffers, results, expected = {}, [], []
    for form in op.forms:
        call = op.example(form=form)
        buffers |= {f"{form}_{name}": value for name, value in calls.tensors(call).items()}
        outputs = calls.as_tuple(op.reference(**calls.cast(call, torch.float64)))
        for index, output in enumerate(outputs):
            buffers[f"{form}_expected{index}"] = output
            expected.append(f"self.{form}_expected{index}")
            pick = f"[{index}]" if len(outputs) > 1 else ""
            results.append(scripting.source(op, call, f"self.{form}_{{}}") + pick)
    module = scripting.define(f"def forward(self):\n    return [{', '.join(results)}]\n", buffers)
    module.define(f"def expected(self):\n    return [{', '.join(expected)}]\n")
    return module


def main():
    for op in OPERATORS:
        path = FIXTURES / f"{op}.pt"
        if not path.exists():
            model(op).save(path)
            with SCHEMAS.open("a") as schemas:
                print(op.overload._schema, file=schemas)
            print(f"wrote {path.name}")


if __name__ == "__main__":
    main()
