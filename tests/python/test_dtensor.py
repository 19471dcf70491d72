"""DTensors, with gloo on the loopback interface. run_dtensor_rank.py has the checks."""

import math
import os
from unittest import mock

import pytest
from harness import processes
from run_dtensor_rank import CHECKS


def check_on_a_mesh(shape, device, folder):
    with mock.patch.dict(os.environ, DEVICE=device, MESH="x".join(map(str, shape))):
        passed = processes.run_ranks("run_dtensor_rank.py", math.prod(shape), folder)
    assert passed == [list(CHECKS)] * math.prod(shape)


@pytest.mark.slow
def test_two_ranks_match_one_process(device, tmp_path):
    check_on_a_mesh([2], device, tmp_path)


@pytest.mark.slow
def test_a_sharded_batch_and_sharded_classes_combine(device, tmp_path):
    check_on_a_mesh([2, 2], device, tmp_path)


def test_importing_lossops_does_not_import_dtensor():
    code = "import sys, lossops; print('torch.distributed.tensor' in sys.modules)"
    assert processes.python("-c", code).stdout.split()[-1] == "False"
