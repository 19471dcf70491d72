"""A mistake in a new loss is a compile error that names its cause."""

import pytest
from deployment import ROOT, run

LOSS = """
#include "ops/dispatch/schema.h"
#include "ops/families/pointwise/contract.h"
using namespace lossops;

constexpr Schema kSchema{"loss", "Tensor input, Tensor? input2=None, float margin=1.0, SymInt k=2"};
static_assert(kSchema.tensor("input2") == 1 && kSchema.integer("k") == 3);
constexpr FloatArg kMargin = kSchema.number("margin");

struct Formula : PointwiseFormula {
  static constexpr int kInputs = 2;
  static constexpr int kGrads = 1;
  template <class V> V value(V x, V y) const { return x * y; }
  template <class V> Array<V, kGrads> derivatives(V, V y) const { return {y}; }
};
static_assert(IsPointwiseFormula<Formula>);
"""


def compile_errors(source, folder):
    (folder / "loss.cpp").write_text(source)
    done = run(f"c++ -std=c++20 -fsyntax-only -I {ROOT} loss.cpp", folder, check=False)
    return done.stderr if done.returncode else ""


def test_a_right_loss_compiles(tmp_path):
    assert compile_errors(LOSS, tmp_path) == ""


@pytest.mark.parametrize(
    "old, new, message",
    [
        ('number("margin")', 'number("margins")', "no argument of that name"),
        ('number("margin")', 'number("input")', "another type in the schema"),
        ("FloatArg kMargin", "TensorArg kMargin", "TensorValue"),
        ("derivatives(V, V y)", "derivatives(V y)", "IsPointwiseFormula"),
        ("kGrads = 1", "kGrads = 4", "kMaxGrads"),
    ],
)
def test_a_wrong_loss_does_not_compile(old, new, message, tmp_path):
    assert message in compile_errors(LOSS.replace(old, new), tmp_path)
