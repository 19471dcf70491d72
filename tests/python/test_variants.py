"""Every kernel variant against the float64 references, in two passes and in one."""

import pytest
from harness.accuracy import check
from harness.processes import python
from harness.variants import WIDTHS, extremes, kernel_coverage, many_aligned_rows, variants
from table import BY_NAME, FORMS

#: The shapes come in order of width, and the first reach just past an AVX2 tile of 512 floats.
NARROW = WIDTHS.index(513) + 1
#: Short tests share out evenly among processes.
PARTS = {"narrow": slice(NARROW)} | {f"wide{i}": slice(NARROW + i, None, 3) for i in range(3)}
QUICK_PARTS = ("narrow", "wide0")


def check_all(op, cases):
    failures = []
    for call, wanted in cases:
        try:
            check(op, call, wanted, hints=True)
        except AssertionError as error:
            failures.append(str(error))
    if failures:
        pytest.fail(f"{len(failures)} wrong, among them:\n" + "\n".join(failures[:3]), False)


@pytest.mark.parametrize(
    "part", [x if x in QUICK_PARTS else pytest.param(x, marks=pytest.mark.slow) for x in PARTS]
)
@pytest.mark.parametrize("op, form", FORMS, ids=str)
def test_every_kernel_variant_matches_the_reference(op, form, part, device):
    check_all(op, variants(op, form, device, PARTS[part], staging_device=device))


@pytest.mark.cuda
@pytest.mark.parametrize("op, form", FORMS, ids=str)
def test_every_cuda_kernel_matches_the_reference(op, form):
    check_all(op, kernel_coverage(op, form, staging_device="cuda"))


@pytest.mark.cuda
@pytest.mark.parametrize(
    "name, form",
    [("poly_loss", form) for form in ("probabilities", "weighted_probabilities")]
    + [("triplet_margin_loss", form) for form in ("p2_swap", "p1", "shared_negative")],
)
def test_many_aligned_rows_match_the_reference(name, form):
    check_all(BY_NAME[name], many_aligned_rows(BY_NAME[name], form))


@pytest.mark.cuda
@pytest.mark.huge
@pytest.mark.operators(that=lambda op: op.extremes and op.name != "batch_triplet_loss")
def test_the_extreme_calls_match_the_reference(op):
    """Those of mining need inputs with exact ties: see test_mining_sizes.py."""
    check_all(op, extremes(op))


@pytest.mark.cuda
def test_a_bad_limit_on_multiprocessors_is_refused():
    step = "import lossops, torch; x = torch.ones(2).cuda(); lossops.hinge_embedding_loss(x, x)"
    done = python("-c", step, check=False, LOSSOPS_MULTIPROCESSORS="2x")
    assert "expected LOSSOPS_MULTIPROCESSORS to be a positive integer, but got '2x'" in done.stdout
