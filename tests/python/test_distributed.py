"""DistributedDataParallel, with gloo on the loopback interface."""

from concurrent.futures import ThreadPoolExecutor

import torch
from harness import calls, processes
from run_rank import RANKS, TRAINABLE, shares, train


def test_two_ranks_train_as_one_process_does_on_the_joined_batch(tmp_path):
    def run(rank):
        processes.python(processes.TESTS / "run_rank.py", rank, tmp_path, GLOO_SOCKET_IFNAME="lo")
        return torch.load(tmp_path / f"{rank}.pt")

    with ThreadPoolExecutor(RANKS) as pool:
        ranks = list(pool.map(run, range(RANKS)))
    for op in TRAINABLE:
        first, second = shares(op)
        joined = first | {
            name: torch.cat([first[name], second[name]]) for name in calls.tensors(first)
        }
        expected = train(op, joined)
        assert all(change.any() for change in expected)
        for changes in ranks:
            torch.testing.assert_close(changes[op.name], expected, rtol=1e-4, atol=3e-7)
