"""The same bits every time, and nothing left behind."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from harness import calls
from harness.accuracy import assert_same_bits
from harness.mining import every_op_at_full_size


@pytest.fixture
def _restore_threads():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def assert_repeatable(op, call, repeats):
    first = calls.flat_step(op, call)
    differs = torch.zeros((), dtype=torch.bool, device=first.device)
    for _ in range(repeats):
        differs |= (calls.flat_step(op, call) != first).any()
    assert not differs, calls.describe(call)


@pytest.mark.cuda
@every_op_at_full_size
def test_a_thousand_repeats_on_a_gpu_give_one_result(op):
    for shape in [(3000, 130), (3, 70_000)]:
        assert_repeatable(op, op.example("cuda", *shape), 500)


@pytest.mark.usefixtures("_restore_threads")
@every_op_at_full_size
@pytest.mark.parametrize("repeats", [100, pytest.param(1000, marks=pytest.mark.slow)])
def test_repeats_on_four_cpu_threads_give_one_result(op, repeats):
    torch.set_num_threads(4)
    for form in op.forms:
        # A task takes 32,768 elements, so each thread has one. The sums are float64, and a
        # narrower result would round away a change in their order.
        call = calls.cast(op.example("cpu", 256, 512, form), torch.float64)
        assert_repeatable(op, call, repeats // len(op.forms))


@pytest.mark.slow
@pytest.mark.usefixtures("_restore_threads")
@every_op_at_full_size
@pytest.mark.parametrize("shape", [(50_000, 5), (700, 300), (2, 150_000)], ids=str)
def test_the_number_of_cpu_threads_changes_no_bit(op, shape):
    if op.has_head:
        pytest.skip("the BLAS may sum in another order")
    for form in op.forms:
        batch, results = op.with_hints(op.example("cpu", *shape, form)), []
        for threads in (1, 2, 7):
            torch.set_num_threads(threads)
            results.append(torch.cat([calls.flat_step(op, call) for call in batch]))
        assert all(torch.equal(result, results[0]) for result in results), form


@every_op_at_full_size
def test_eight_calling_threads_give_the_bits_of_one(op):
    batch = [op.example("cpu", 300, 130 + index) for index in range(8)] * 4
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda call: calls.flat_step(op, call), batch))
    assert_same_bits(results, [calls.flat_step(op, call) for call in batch])


def memory_in_use(device):
    gc.collect()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return resident, torch.cuda.memory_allocated() if device == "cuda" else 0


@pytest.mark.slow
def test_ten_thousand_steps_leak_nothing(op, device):
    wanted = op.predictions if op.differentiable else ()
    batch = op.with_hints(calls.leaves(op.example(device, 6, 200), wanted))

    def train(steps):
        for index in range(steps):
            output = calls.as_tuple(op(**batch[index % len(batch)]))[0]
            if wanted and index % 4:  # A graph that never runs must be freed too.
                output.sum().backward()

    train(500)
    host, card = memory_in_use(device)
    train(10_000)
    host_after, card_after = memory_in_use(device)
    assert card_after == card
    assert host_after - host < 10_000 * 100, "more than one small object a step"
