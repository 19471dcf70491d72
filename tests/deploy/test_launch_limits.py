"""The CUDA launches against the limits of each kind of card, with no GPU."""

import pytest
from deployment import BUILD
from harness.processes import TESTS, python

import lossops

pytestmark = pytest.mark.skipif(not lossops.build_info.cuda, reason="needs a build with CUDA")


def simulate(scenario):
    library = BUILD / "tests/cpp/simulated_gpu/liblossops.so"
    python(TESTS / "run_simulated.py", scenario, LOSSOPS_LIBRARY=str(library))


def test_every_kernel_is_launched_within_the_limits_of_every_card():
    simulate("every_launch")


@pytest.mark.parametrize(
    "scenario", ["capture_with_less_shared_memory", "capture_on_a_share_of_the_gpu"]
)
def test_no_cooperative_launch_is_refused_in_a_capture(scenario):
    simulate(scenario)


def test_a_gpu_that_the_build_cannot_serve_gets_an_explanation():
    simulate("no_code_for_the_gpu")
