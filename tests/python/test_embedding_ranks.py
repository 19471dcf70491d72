"""The embedding losses across two processes, with gloo on the loopback interface."""

import pytest
import torch
from harness import processes
from run_embedding_rank import ON_ONE_PROCESS, RANKS, joined_batch, train


@pytest.mark.slow
def test_two_ranks_train_as_one_process_does_on_the_joined_batch(tmp_path):
    ranks = processes.run_ranks("run_embedding_rank.py", RANKS, tmp_path)
    assert {name for name, _ in ranks[0]} == ON_ONE_PROCESS.keys()
    for name, way in ranks[0]:
        expected_losses, expected_change = train(*joined_batch(), name, ON_ONE_PROCESS[name])
        assert expected_change[:-1].all() and bool(expected_change[-1]) == (name == "clip")
        losses, changes = zip(*(rank[name, way] for rank in ranks), strict=True)
        torch.testing.assert_close(sum(losses) / RANKS, expected_losses)
        torch.testing.assert_close(changes, (expected_change,) * RANKS, rtol=1e-4, atol=1e-6)
