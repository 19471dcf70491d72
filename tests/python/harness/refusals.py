"""Calls that an operator must refuse: its row's own, and those that hold for every operator."""

import torch
from table._row import Bad


def bad_inputs(op):
    yield from op.bad_inputs()
    if "reduction" in op.arguments:
        choices = "(?=.*mean)(?=.*sum)(?=.*none)"
        yield Bad("unknown reduction", ValueError, choices, {"reduction": "average"})
    example = op.example()
    for name in op.predictions:
        for dtype in (torch.int64, torch.bool, torch.complex64):
            yield Bad(f"{dtype} {name}", TypeError, name, {name: example[name].to(dtype)})


def out_of_range(op, width, forms=None):
    """Yields (call, value) for each form and each index that is out of range."""
    for form in forms or op.forms:
        call = op.example("cpu", 6, width, form)
        for name, limit in op.index_limits.items():
            for value in () if call[name].is_floating_point() else (-4, limit(call), 2**32):
                indices = call[name].to(torch.int64, copy=True)
                indices.view(-1)[-1] = value
                if value != call.get("ignore_index"):
                    yield call | {name: indices}, value
