"""Graph capture where a cooperative grid no longer fits. Each case changes a whole process."""

import pytest
import torch
from harness.processes import TESTS, python

pytestmark = pytest.mark.cuda


def test_the_box_loss_is_captured_when_shared_memory_is_scarce():
    python(TESTS / "run_capture.py", "prefer_l1")


@pytest.mark.skipif(torch.__version__ < "2.11", reason="needs the streams of a green context")
def test_the_box_loss_is_captured_on_a_share_of_the_gpu():
    python(TESTS / "run_capture.py", "take_a_share")
