"""TorchScript modules written from an operator's schema, which embed no source path."""

import torch

from harness import calls


def source(op, call, tensor="{}"):
    """An expression that calls `op`, naming each tensor by the pattern `tensor`."""

    def spell(name, value):
        if isinstance(value, torch.Tensor):
            return tensor.format(name)
        return f"float('{value}')" if isinstance(value, float) else repr(value)

    arguments = ", ".join(f"{name}={spell(name, value)}" for name, value in call.items())
    return f"torch.ops.lossops.{op}({arguments})"


def define(method, buffers=None):
    module = torch.nn.Module()
    for name, value in (buffers or {}).items():
        module.register_buffer(name, value)
    scripted = torch.jit._recursive.create_script_module(module, lambda _: [], share_types=False)
    scripted.define(method)
    return scripted


def scripted(op, call):
    """A module whose `forward` takes the call's tensors."""
    names = ", ".join(calls.tensors(call))
    return define(f"def forward(self, {names}):\n    return {source(op, call)}\n")


def of_tensors(function):
    """Lets `function`, which takes a call's tensors in order, stand in for the operator."""
    return lambda **call: function(*calls.tensors(call).values())
