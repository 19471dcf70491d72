"""Ways to time a call. Each takes the call and returns a timer, which gives microseconds."""

import ctypes
import math
import statistics
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

import torch

Call = Callable[[], object]
Timer = Callable[[], float]
Key = TypeVar("Key")
Pool = torch.cuda._POOL_HANDLE

#: A timer repeats a short call for about this long, so that its own cost does not count.
SPAN_US = 4000
SUSTAINED_SPAN_US = 200_000
REST_SECONDS = 0.25


def synchronize() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def medians(timers: Mapping[Key, Timer], repeats: int) -> dict[Key, float]:
    """Takes turns, so that a drift in clocks or load falls on all alike."""
    rounds = [{key: timer() for key, timer in timers.items()} for _ in range(repeats)]
    return {key: statistics.median(times[key] for times in rounds) for key in timers}


def _repeated(run: Callable[[int], float]) -> Timer:
    count = max(1, min(1000, round(SPAN_US / run(1))))
    return lambda: run(count) / count


def wall(call: Call) -> Timer:
    """Host included."""

    def run(count: int) -> float:
        synchronize()
        start = time.perf_counter()
        for _ in range(count):
            call()
        synchronize()
        return (time.perf_counter() - start) * 1e6

    return _repeated(run)


def _between_events(call: Call, count: int = 1) -> tuple[float, bool]:
    """Also says whether the device was still busy with earlier work when the host had done."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(count):
        call()
    end.record()
    host_was_ahead = not start.query()
    end.synchronize()
    return start.elapsed_time(end) * 1e3, host_was_ahead


def sustained(call: Call) -> Timer:
    """Host included, with calls back to back, for work that reaches the GPU's power limit.

    From idle, an H100's clock takes about 0.2 s to settle, and then drops by another fifth once a
    whole second has been at the limit. So each turn rests, settles, and is timed before that drop.
    A call that takes 0.2 s by itself is timed once, with no settling.
    """
    count = math.ceil(SUSTAINED_SPAN_US / _between_events(call)[0])

    def timer() -> float:
        time.sleep(REST_SECONDS)
        for _ in range(count if count > 1 else 0):
            call()
        return _between_events(call, count)[0] / count

    return timer


def _capture(
    call: Call, pool: Pool | None = None, keep_graph: bool = False
) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph(keep_graph)
    graph.capture_begin(pool=pool)
    try:
        call()
    finally:
        graph.capture_end()
    return graph


def replayed(call: Call, pool: Pool | None = None) -> Timer:
    """By CUDA graph replay. The current stream must not be the default one."""
    graph = _capture(call, pool)

    def run(count: int) -> float:
        graph.replay()  # Keeps the device busy while the timed replays are queued.
        return _between_events(graph.replay, count)[0]

    return _repeated(run)


def queued(call: Call) -> Timer:
    """Leaves the host out by stalling the device until the call is queued. Needs no capture."""
    cycles = 2**21

    def timer() -> float:
        nonlocal cycles
        while cycles < 2**30:
            torch.cuda._sleep(cycles)
            elapsed, host_was_ahead = _between_events(call)
            if host_was_ahead:
                return elapsed
            cycles *= 2
        raise RuntimeError("the call waits for the device")

    return timer


def profiled(call: Call) -> Timer:
    """The sum of kernel times, for a call that waits for the host and so cannot be captured."""

    def timer() -> float:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            call()
            synchronize()
        on_device = torch.autograd.DeviceType.CUDA
        total = sum(e.device_time_total for e in profile.events() if e.device_type == on_device)
        if total == 0:
            raise RuntimeError("the profiler saw no kernel")
        return float(total)

    return timer


def launches(call: Call) -> int:
    """Kernels, copies and memsets, counted in a graph: a profiler would slow later launches."""
    graph, count = _capture(call, keep_graph=True), ctypes.c_size_t()
    handle = ctypes.c_void_p(graph.raw_cuda_graph())
    if status := ctypes.CDLL("libcuda.so.1").cuGraphGetNodes(handle, None, ctypes.byref(count)):
        raise RuntimeError(f"cuGraphGetNodes returned {status}")
    return count.value


def peak_bytes(call: Call) -> int:
    """The most GPU memory that the call holds at once, as asked for, before any rounding up."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    call()
    return int(torch.cuda.memory_stats()["requested_bytes.all.peak"] - before)
