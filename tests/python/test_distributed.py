"""DistributedDataParallel, with gloo on the loopback interface."""

import pytest
import run_detector_rank as detector
import torch
from harness import calls, processes
from run_rank import RANKS, REPLICATED, TRAINABLE, shares, train


def test_ranks_that_share_a_normalizer_train_as_one_process_does(tmp_path):
    for results in processes.run_ranks("run_detector_rank.py", RANKS, tmp_path):
        for scene, weights in results.items():
            expected = detector.train(*detector.batch(scene), dense=False)
            torch.testing.assert_close(weights, [expected] * 2)


@pytest.mark.slow
def test_two_ranks_train_as_one_process_does_on_the_joined_batch(tmp_path):
    ranks = processes.run_ranks("run_rank.py", RANKS, tmp_path)
    for op in TRAINABLE:
        first, second = shares(op)
        joined = first | {
            name: torch.cat([first[name], second[name]])
            for name in calls.tensors(first).keys() - REPLICATED
        }
        expected = train(op, joined)
        assert all(change.any() for change in expected)
        for changes in ranks:
            torch.testing.assert_close(changes[op.name], expected, rtol=1e-4, atol=3e-7)
