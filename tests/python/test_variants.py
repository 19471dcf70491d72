"""Every kernel variant against the float64 references."""

import pytest
from harness.accuracy import check
from harness.variants import variants
from table import FORMS


@pytest.mark.parametrize("op, form", FORMS, ids=str)
def test_every_kernel_variant_matches_the_reference(op, form, device):
    failures = []
    for call, wanted in variants(op, form, device):
        try:
            check(op, call, wanted)
        except AssertionError as error:
            failures.append(str(error))
    if failures:
        pytest.fail(f"{len(failures)} wrong, among them:\n" + "\n".join(failures[:3]), False)
