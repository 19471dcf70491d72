"""Mining across two processes, with gloo on the loopback interface."""

import torch
from harness import processes
from run_mining_rank import RANKS, joined_batch, train

import lossops


def test_two_ranks_mine_as_one_process_does_on_the_joined_batch(tmp_path):
    ranks = processes.run_ranks("run_mining_rank.py", RANKS, tmp_path)
    expected_losses, expected_change = train(*joined_batch(), lossops.batch_triplet_loss)
    assert expected_change.all()
    for eager_or_compiled in zip(*ranks, strict=True):
        losses, changes = zip(*eager_or_compiled, strict=True)
        torch.testing.assert_close(sum(losses) / RANKS, expected_losses)
        torch.testing.assert_close(changes, (expected_change,) * RANKS, rtol=1e-4, atol=3e-7)
