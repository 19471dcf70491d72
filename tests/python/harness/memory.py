"""Measures what a function allocates."""

import gc
import itertools
from typing import NamedTuple

import torch


class Usage(NamedTuple):
    peak: int
    kept: int  # still allocated when the function has returned


def _flush_autograd(device):
    """Autograd's device thread holds the last gradients until it takes its next task."""
    nothing = torch.empty(0, device=device, requires_grad=True)
    with torch.enable_grad():
        torch.autograd.grad(nothing.clone(), nothing, nothing.detach())


def usage(function, device):
    """In bytes. The function's result counts as kept."""
    if device == "cuda":
        _flush_autograd(device)
        gc.disable()  # What earlier tests left must not be freed meanwhile.
        try:
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_stats()["requested_bytes.all.current"]
            _result = function()
            after = torch.cuda.memory_stats()
        finally:
            gc.enable()
        return Usage(*(after[f"requested_bytes.all.{x}"] - before for x in ("peak", "current")))
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        _result = function()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    levels = list(itertools.accumulate((event.nbytes() for event in events), initial=0))
    return Usage(max(levels), levels[-1])


def gradient_bytes(op, call):
    return sum(call[name].nbytes for name in op.predictions) if op.differentiable else 0
