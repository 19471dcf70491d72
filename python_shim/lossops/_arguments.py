"""Turns what Python callers pass into what the operators' schemas take."""

import sys
from collections.abc import Callable
from typing import TypeVar, cast

import torch
from torch import Tensor

#: An argument that may be a tensor or a plain number. TorchScript needs `int` spelt out.
TensorOrNumber = Tensor | float | int | None
Result = TypeVar("Result")


def as_tensor(value: TensorOrNumber, predictions: list[Tensor]) -> Tensor | None:
    """Fills a tensor with a number on the device, as a copy from the host would wait for it."""
    if value is None:
        return None
    if isinstance(value, Tensor):
        return value
    dtype = torch.float32
    for prediction in predictions:
        dtype = torch.promote_types(dtype, prediction.dtype)
    # With torch.full, torch.compile would compile again for each float.
    return torch.zeros((), dtype=dtype, device=predictions[0].device) + value


def hint(expected_grad: float | None) -> float | None:
    """An exported program can keep a constant, but would be tied to a symbolic hint's value."""
    if expected_grad is None:
        return None
    is_symbolic = not isinstance(expected_grad, (float, int)) and torch.compiler.is_compiling()
    return None if is_symbolic else expected_grad


def autocast_dtype(input: Tensor) -> torch.dtype:
    """Returns the type that a head's input has once autocast, if it is on, has rounded it."""
    is_eligible = input.is_floating_point() and input.dtype != torch.float64
    if is_eligible and torch.is_autocast_enabled(input.device.type):
        return torch.get_autocast_dtype(input.device.type)
    return input.dtype


def has_dtensor(*values: object) -> bool:
    """No DTensor exists before its module is imported, and importing that would take a second."""
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and any(isinstance(x, module.DTensor) for x in values)


def on_dtensors(function: Callable[..., Result], *values: object) -> Result:
    from lossops import _dtensor

    return cast(Result, _dtensor.run(function, values))


def check_epsilon(caller: str, epsilon: float) -> None:
    """PyTorch's cross-entropy losses have `weight` where the Poly losses have `epsilon`."""
    if isinstance(epsilon, Tensor):  # noqa: SIM102 - TorchScript drops a branch on this test alone.
        if epsilon.numel() != 1:
            raise TypeError(
                f"{caller}: expected epsilon to be a number, but got a tensor of shape "
                f"{list(epsilon.shape)}. Unlike in CrossEntropyLoss and BCEWithLogitsLoss, the "
                "first option is epsilon: pass weights as weight=..., and epsilon=0 to leave out "
                "the Poly term."
            )
