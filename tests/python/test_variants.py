"""Every kernel variant against the float64 references, in two passes and in one."""

import pytest
from harness.accuracy import check
from harness.variants import variants
from table import FORMS

PARTS = 3  # Short tests share out evenly among processes.


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("op, form", FORMS, ids=str)
def test_every_kernel_variant_matches_the_reference(op, form, part, device):
    failures = []
    for call, wanted in variants(op, form, device, slice(part, None, PARTS), workshop=device):
        try:
            check(op, call, wanted, hints=True)
        except AssertionError as error:
            failures.append(str(error))
    if failures:
        pytest.fail(f"{len(failures)} wrong, among them:\n" + "\n".join(failures[:3]), False)
