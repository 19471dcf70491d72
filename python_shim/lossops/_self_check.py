"""A quick check of each operator's kernels on one device, for ``python -m lossops``."""

import doctest
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lossops import functional

Operator = Callable[..., Any]
Arguments = list[Any]

WITHOUT_GRADIENTS = (
    functional.centernet_targets,
    functional.heatmap_peaks,
    functional.centernet_decode,
)


def _example_arguments(operator: Operator) -> Arguments:
    """The arguments that the example in the operator's docstring passes to it."""
    # The operator is not run here, so that `check` is the one to report a kernel that fails.
    before, _, after = (operator.__doc__ or "").partition(f"lossops.{operator.__name__}(")
    setup = before.rpartition(">>>")[0]
    names: dict[str, Any] = {"torch": torch, "bind": inspect.signature(operator).bind}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        for example in doctest.DocTestParser().get_examples(setup):
            exec(example.source, names)
        call = eval(f"bind({after.splitlines()[0]}", names)
    call.apply_defaults()
    return [x.detach() if isinstance(x, Tensor) else x for x in call.args]


def sample_calls() -> dict[Operator, Arguments]:
    """Arguments for each operator. The first is the one to differentiate."""
    return {
        function: _example_arguments(function)
        for _, function in inspect.getmembers(functional, inspect.isfunction)
        if function.__module__ == functional.__name__
    }


def _outputs(operator: Operator, *arguments: object) -> tuple[Tensor, ...]:
    result = operator(*arguments)
    return (result,) if isinstance(result, Tensor) else result


def _widened(argument: object) -> object:
    if isinstance(argument, Tensor) and argument.is_floating_point():
        return argument.double()
    return argument


def check(operator: Operator, arguments: Arguments, device: torch.device) -> None:
    """Raises unless float32 on ``device`` agrees with float64 on the CPU.

    The reference gradient comes from finite differences, so it does not use a backward kernel.
    """
    first, *others = (x.to(device) if isinstance(x, Tensor) else x for x in arguments)
    first = first.detach().requires_grad_()
    outputs = _outputs(operator, first, *others)
    exact, exact_others = arguments[0].double(), [_widened(x) for x in arguments[1:]]
    for actual, expected in zip(outputs, _outputs(operator, exact, *exact_others), strict=True):
        torch.testing.assert_close(actual.detach().to(expected), expected, rtol=1e-5, atol=0)
    if operator in WITHOUT_GRADIENTS:
        return

    def loss(point: Tensor) -> Tensor:
        return _outputs(operator, point, *exact_others)[0].sum()

    step = 1e-7
    nudges = step * torch.eye(exact.numel(), dtype=exact.dtype).view(-1, *exact.shape)
    derivatives = torch.stack([loss(exact + h) - loss(exact - h) for h in nudges]) / (2 * step)
    (gradient,) = torch.autograd.grad(outputs[0].sum(), first)
    tolerance = 1e-5 * derivatives.abs().max().item()
    torch.testing.assert_close(
        gradient.to(derivatives).flatten(), derivatives, rtol=0, atol=tolerance
    )
