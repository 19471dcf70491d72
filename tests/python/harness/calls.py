"""A call is a dict of an operator's arguments by name. These functions edit and run calls."""

import torch

from harness import layouts

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
REDUCTIONS = ["mean", "sum", "none"]


def tensors(call):
    return {name: value for name, value in call.items() if isinstance(value, torch.Tensor)}


def transform(call, function, names=None):
    chosen = [name for name in tensors(call) if names is None or name in names]
    return call | {name: function(call[name]) for name in chosen}


def cast(call, dtype, names=None):
    return transform(call, lambda x: x.to(dtype) if x.is_floating_point() else x, names)


def place(call, layout, names=None):
    return transform(call, lambda x: layouts.place(x, layout), names)


def move(call, device):
    return transform(call, lambda x: layouts.move(x, device))


def leaves(call, names):
    return transform(call, lambda x: x.detach().requires_grad_(), names)


def as_tuple(result):
    return (result,) if isinstance(result, torch.Tensor) else tuple(result)


def floating(result):
    return tuple(output for output in as_tuple(result) if output.is_floating_point())


def total(result):
    """One number that depends on every floating output."""
    return sum(output.sum() for output in floating(result))


def gradients(result, inputs, upstream, **options):
    """`upstream` has a gradient for each output, even those that can take none."""
    return torch.autograd.grad(floating(result), inputs, floating(upstream), **options)


def step(function, call, wanted, upstream=None):
    """Returns the outputs, and the gradients of `wanted` by name. Upstream defaults to ones."""
    call = leaves(call, wanted)
    outputs = as_tuple(function(**call))
    if not wanted:
        return outputs, {}
    upstream = upstream or [torch.ones_like(output) for output in outputs]
    found = gradients(outputs, [call[name] for name in wanted], upstream)
    return tuple(output.detach() for output in outputs), dict(zip(wanted, found, strict=True))


def random_upstream(outputs):
    """Different for each element, and exact in float32."""
    return [(torch.rand(x.shape) + 0.5).to(x.dtype).to(x.device) for x in outputs]


def positional(function, call, names=None):
    """`function` of the named tensors alone, for the tools that want no keywords."""
    names = list(tensors(call) if names is None else names)

    def bound(*values):
        return function(**{**call, **dict(zip(names, values, strict=True))})

    return bound, tuple(call[name] for name in names)


def describe(call):
    def show(value):
        if not isinstance(value, torch.Tensor):
            return repr(value)
        place = f"strides {value.stride()} offset {value.storage_offset()}"
        return f"<{value.dtype} {list(value.shape)} {place}>"

    return ", ".join(f"{name}={show(value)}" for name, value in call.items())


def usual_step(op, call):
    """`step` with the gradients that the kernels compute."""
    return step(op, call, op.predictions if op.differentiable else ())


def flat_step(op, call):
    """All that `usual_step` returns, in one vector."""
    outputs, gradients = usual_step(op, call)
    return torch.cat([x.flatten() for x in (*outputs, *gradients.values())])
