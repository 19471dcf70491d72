"""Captures the box loss after the named change to the GPU, for test_cooperative_launch.py."""

import ctypes
import sys

import torch
from harness import calls
from harness.accuracy import assert_same_bits
from table import BY_NAME, _maps

import lossops  # noqa: F401

BOX_LOSS = BY_NAME["centernet_box_loss"]


def box_call(device):
    """On an H100, its grid is resident at once only with three blocks on each multiprocessor."""
    shape = (3, 66, 128, 128)
    maps = {name: torch.rand(3, 2, 128, 128) for name in ("pred_wh", "pred_reg")}
    return calls.move({"logits": torch.randn(shape)} | maps | _maps.random_boxes(shape), device)


def replayed(call, stream):
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        graph.capture_begin()
        result = calls.usual_step(BOX_LOSS, call)
        graph.capture_end()
        graph.replay()
    stream.synchronize()
    return result


def prefer_l1(call):
    """No warm-up follows the change, so whatever lossops has remembered is stale."""
    assert ctypes.CDLL("libcuda.so.1").cuCtxSetCacheConfig(2) == 0  # CU_FUNC_CACHE_PREFER_L1
    return replayed(call, torch.cuda.Stream())


def take_a_share(call):
    context = torch.cuda.green_contexts.GreenContext.create(num_sms=16, device_id=0)
    stream = context.Stream()
    with torch.cuda.stream(stream):
        calls.usual_step(BOX_LOSS, call)
    stream.synchronize()
    return replayed(call, stream)


if __name__ == "__main__":
    call = box_call("cuda")
    expected = calls.usual_step(BOX_LOSS, call)
    torch.cuda.synchronize()
    assert_same_bits(globals()[sys.argv[1]](call), expected)
