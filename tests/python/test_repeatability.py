"""The same bits every time, and nothing left behind."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from harness import calls
from harness.accuracy import assert_same_bits


@pytest.fixture
def _restore_threads():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def test_a_thousand_repeats_give_one_result(op, device):
    shapes = [(3000, 130), (3, 70_000)] if device == "cuda" else [(40, 130)]
    for shape in shapes:
        call = op.example(device, *shape)
        first = calls.flat_step(op, call)
        differs = torch.zeros((), dtype=torch.bool, device=device)
        for _ in range(1000 // len(shapes)):
            differs |= (calls.flat_step(op, call) != first).any()
        assert not differs


@pytest.mark.usefixtures("_restore_threads")
@pytest.mark.parametrize("shape", [(50_000, 5), (700, 300), (2, 150_000)], ids=str)
def test_the_number_of_cpu_threads_changes_no_bit(op, shape):
    for form in op.forms:
        batch, results = op.with_hints(op.example("cpu", *shape, form)), []
        for threads in (1, 2, 7):
            torch.set_num_threads(threads)
            results.append(torch.cat([calls.flat_step(op, call) for call in batch]))
        assert all(torch.equal(result, results[0]) for result in results), form


def test_eight_calling_threads_give_the_bits_of_one(op):
    batch = [op.example("cpu", 300, 130 + index) for index in range(8)] * 4
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda call: calls.flat_step(op, call), batch))
    assert_same_bits(results, [calls.flat_step(op, call) for call in batch])


def memory_in_use(device):
    gc.collect()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return resident, torch.cuda.memory_allocated() if device == "cuda" else 0


def test_ten_thousand_steps_leak_nothing(op, device):
    wanted = op.predictions if op.differentiable else ()
    batch = op.with_hints(calls.leaves(op.example(device, 6, 200), wanted))

    def train(steps):
        for index in range(steps):
            output = calls.as_tuple(op(**batch[index % len(batch)]))[0]
            if wanted and index % 4:  # A graph that never runs must be freed too.
                output.backward()

    train(500)
    host, card = memory_in_use(device)
    train(10_000)
    host_after, card_after = memory_in_use(device)
    assert card_after == card
    assert host_after - host < 10_000 * 100, "more than one small object a step"
