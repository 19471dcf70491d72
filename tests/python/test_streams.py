"""CUDA streams and graphs: the operators follow the current stream and never wait for the host."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from harness import calls
from harness.accuracy import assert_same_bits, check
from harness.calls import usual_step
from harness.graphs import capture

pytestmark = pytest.mark.cuda

# One block, one wave of blocks, many waves, and rows split across blocks.
SHAPES = [(6, 5), (400, 130), (2000, 1500), (3, 70_000)]


def examples(op):
    forms = list(op.forms)
    for index, shape in enumerate(SHAPES * 2):
        yield from op.with_hints(op.example("cuda", *shape, forms[index % len(forms)]))


def test_a_step_never_waits_for_the_host(op):
    batch = list(examples(op))
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = [usual_step(op, call) for call in batch]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same_bits(results, [usual_step(op, call) for call in batch])


def test_a_step_is_queued_behind_the_work_of_a_side_stream(op):
    stream = torch.cuda.Stream()
    for call in examples(op):
        expected = usual_step(op, call)
        late = calls.transform(call, torch.zeros_like, op.predictions)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(10_000_000)
            for name in op.predictions:
                late[name].copy_(call[name])
            result = usual_step(op, late)
        stream.synchronize()
        assert_same_bits(result, expected)


def test_a_captured_training_step_matches_eager(op):
    def train(call):
        outputs, gradients = usual_step(op, call)
        for name, gradient in gradients.items():
            call[name].sub_(gradient, alpha=1e-3)
        return outputs

    for call in examples(op):
        captured = calls.transform(call, torch.clone)
        usual_step(op, call)
        graph, loss = capture(partial(train, captured))
        for _ in range(3):
            graph.replay()
            assert_same_bits(loss, train(call))
        assert_same_bits(calls.tensors(captured), calls.tensors(call))


def test_eight_threads_on_eight_streams_give_the_bits_of_one(op):
    batch = list(examples(op))
    expected = [usual_step(op, call) for call in batch]
    torch.cuda.synchronize()

    def work(start):
        order = [(start + turn) % len(batch) for turn in range(len(batch))]
        with torch.cuda.stream(torch.cuda.Stream()):
            results = [usual_step(op, batch[index]) for index in order]
            assert_same_bits(results, [expected[index] for index in order])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs a second GPU")
def test_kernels_run_on_the_device_of_the_inputs(op):
    check(op, op.example("cuda:1", 400, 130))
    assert torch.cuda.current_device() == 0
