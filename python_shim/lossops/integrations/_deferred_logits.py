"""Logits that are never computed: a tensor that records what is done to it, up to its loss.

Every use of a tensor passes through `__torch_function__`. So a model either does what
`linear_cross_entropy` can do for it, or is told which function stands in the way.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.distributed.tensor import DTensor, Placement, Replicate
from torch.nn import Parameter
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import lossops
from lossops._arguments import autocast_dtype


@dataclass(eq=False)
class Fusion:
    """What one model's `forward`, its head and its logits share."""

    model_name: str
    #: These replace the arguments of `linear_cross_entropy` that the model implies.
    options: Mapping[str, Any]
    is_deferring: bool = False
    #: Whether gradients were on when the model was called.
    is_grad_enabled: bool = True
    reached_loss: bool = False

    def refuse(self, what: str) -> NoReturn:
        raise ValueError(
            "fuse_lm_head: expected model to apply a linear head, at most a scale and a soft cap, "
            f"and cross-entropy, but {self.model_name} {what}. Train it without fuse_lm_head."
        )

    def check_grad_mode(self) -> None:
        """A formula cannot hold what `no_grad` or an autograd function does to the logits."""
        if torch.is_grad_enabled() != self.is_grad_enabled:
            self.refuse("has its logits under no_grad, a reentrant checkpoint or a custom backward")


class Formula(NamedTuple):
    """The logits are `scale * linear(...)`, or with a soft cap `softcap * tanh` of that."""

    fusion: Fusion
    hidden: Tensor
    weight: Tensor
    bias: Tensor | None
    #: One NaN, with the type and device of the logits.
    element: Tensor
    scale: float = 1.0
    softcap: float | None = None

    def placeholder(self) -> Tensor:
        """Takes no memory, and spoils the result of native code that reads it directly."""
        return self.element.expand(*self.hidden.shape[:-1], self.weight.shape[0])


class DeferredLogits(Tensor):
    formula: Formula
    #: Tensor parallelism's hooks take the head's output for a DTensor, and gather it.
    placements: Sequence[Placement] = ()

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if not torch.compiler.is_dynamo_compiling() and torch._guards.TracingContext.try_get():
            # Dynamo itself is asking, about a tensor that has crossed a graph break.
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        # The function of a property is its descriptor's `__get__`.
        name = (func.__self__ if func.__name__ == "__get__" else func).__name__  # type: ignore[attr-defined]
        if name == "mul" and args and not isinstance(args[0], cls):
            args = args[::-1]
        if name in _RULES and args and isinstance(args[0], cls):
            result = _RULES[name](args[0].formula, func, *args[1:], **kwargs)
            if isinstance(result, Formula):
                result.fusion.check_grad_mode()
                return defer(result)
            if result is not NotImplemented:
                return result
        leaves = tree_leaves((args, kwargs))
        logits = next(x for x in leaves if isinstance(x, cls))
        return logits.formula.fusion.refuse(f"uses its logits in `{name}`")

    def redistribute(self, placements: Sequence[Placement], async_op: bool) -> "DeferredLogits":
        logits = defer(self.formula)
        logits.placements = placements
        return logits

    def to_local(self) -> "DeferredLogits":
        if not all(placement.is_replicate() for placement in self.placements):
            self.formula.fusion.refuse("keeps one rank's shard of its logits")
        return self


def defer(formula: Formula) -> DeferredLogits:
    logits = formula.placeholder().as_subclass(DeferredLogits)
    logits.formula = formula
    return logits


class DeferLinear(TorchFunctionMode):
    """While this mode is on, `F.linear` returns deferred logits."""

    def __init__(self, fusion: Fusion, copy_parameters: bool) -> None:
        super().__init__()
        self.fusion, self.copy_parameters = fusion, copy_parameters

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        return (self.linear if func is F.linear else func)(*args, **kwargs or {})

    def linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> DeferredLogits:
        self.fusion.check_grad_mode()
        if isinstance(input, DeferredLogits):
            self.fusion.refuse("has more than one linear layer in its head, as with an adapter")
        if type(weight) not in (Tensor, Parameter, DTensor) or not weight.is_floating_point():
            self.fusion.refuse(f"has a {type(weight).__name__} of {weight.dtype} in its head")
        if isinstance(weight, DTensor) and not isinstance(input, DTensor):
            # Such a weight looks sharded by class, but the ranks may hold different batches.
            self.fusion.refuse("has a sharded head that nothing gathers")
        if isinstance(input, DTensor):
            input = input.full_tensor()
        # The model may overwrite its own before the loss.
        input = input.to(autocast_dtype(input), copy=True)
        if self.copy_parameters:
            weight, bias = weight.clone(), None if bias is None else bias.clone()
        return defer(Formula(self.fusion, input, weight, bias, input.new_full((), torch.nan)))


# A rule takes the formula, the function and its other arguments. It returns the result's formula,
# a plain result, or NotImplemented.


def _metadata(z: Formula, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return func(z.placeholder(), *args, **kwargs)


def _convert(z: Formula, func: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Any:
    element = func(z.element, *args, **kwargs)
    return z._replace(element=element) if element.is_floating_point() else NotImplemented


def _reshape(z: Formula, func: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Any:
    result = func(z.placeholder(), *args, **kwargs)
    if result.shape[-1] != z.weight.shape[0] or result.dtype != z.element.dtype:
        return NotImplemented
    return z._replace(hidden=z.hidden.reshape(*result.shape[:-1], z.hidden.shape[-1]))


def _index(z: Formula, func: object, index: Any) -> Any:
    index = index if isinstance(index, tuple) else (index,)
    if len(index) == 2 and index[0] is ... and isinstance(index[1], slice):
        bias = None if z.bias is None else z.bias[index[1]]
        return z._replace(weight=z.weight[index[1]], bias=bias)
    ends_with_colon = isinstance(index[-1], slice) and index[-1] == slice(None)
    indexed_dims = sum(max(x.dim(), 1) if isinstance(x, Tensor) else 1 for x in index)
    is_plain = all(isinstance(x, (int, slice, Tensor)) for x in index)
    if ends_with_colon or (is_plain and indexed_dims < z.hidden.dim()):
        return z._replace(hidden=z.hidden[index])
    return NotImplemented


def _multiply(z: Formula, func: object, other: object) -> Any:
    if not isinstance(other, (int, float)) or other <= 0:
        return NotImplemented
    if z.softcap is None:
        return z._replace(scale=z.scale * other)
    return z._replace(softcap=z.softcap * other)


def _divide(z: Formula, func: object, other: object, rounding_mode: str | None = None) -> Any:
    if not isinstance(other, (int, float)) or other <= 0 or rounding_mode is not None:
        return NotImplemented
    return _multiply(z, func, 1 / other)


def _tanh(z: Formula, func: object) -> Any:
    if z.softcap is not None:
        return NotImplemented
    # To the operator a bias of -inf is a mask, whereas tanh brings that logit back to the cap.
    bias = None if z.bias is None else z.bias.clamp(min=torch.finfo(z.bias.dtype).min)
    return z._replace(bias=bias, softcap=1.0)


def _differentiable(z: Formula) -> list[Tensor]:
    return [x for x in (z.hidden, z.weight, z.bias) if x is not None and x.requires_grad]


def _register_hook(z: Formula, func: object, hook: Callable[[Tensor], Tensor | None]) -> Any:
    """FSDP2 learns from such a hook that backward has reached the head. It reads no gradient."""

    def call_hook(grad: Tensor) -> None:
        if (result := hook(absent)) is not None and result is not absent:
            absent.formula.fusion.refuse("has a hook that changes the gradient of its logits")

    # A hook that held the operands would keep them alive until the next garbage collection.
    hidden, weight = z.element.expand(z.hidden.shape), z.element.expand(z.weight.shape)
    absent = defer(Formula(z.fusion, hidden, weight, None, z.element))
    return _differentiable(z)[0].register_hook(call_hook)


def _cross_entropy(
    z: Formula,
    func: object,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    if z.hidden.dim() != 2 or target.is_floating_point() or (size_average, reduce) != (None, None):
        return NotImplemented
    z.fusion.check_grad_mode()
    options = {
        "weight": weight,
        "label_smoothing": label_smoothing,
        "logit_scale": z.scale if z.softcap is None else z.scale * z.softcap,
        "softcap": z.softcap,
        **z.fusion.options,
    }
    hidden, target = z.hidden, target.to(z.hidden.device)
    if options["weight"] is not None:
        options["weight"] = options["weight"].to(hidden.device)
    if "ignore_index" in options:
        target = target.masked_fill(target == options.pop("ignore_index"), ignore_index)
    if reduction != "none" and target.shape == hidden.shape[:1] and _may_wait_for(hidden):
        kept = (target != ignore_index).nonzero().squeeze(1)
        hidden, target = hidden.index_select(0, kept), target.index_select(0, kept)
    if isinstance(z.weight, DTensor):
        hidden, target, options["weight"] = (
            replicated(x, z.weight) for x in (hidden, target, options["weight"])
        )
    # The hidden states already have the type that autocast gave the head.
    with torch.autocast(hidden.device.type, enabled=False):
        loss = lossops.linear_cross_entropy(
            hidden,
            z.weight,
            target,
            z.bias,
            reduction=reduction,
            ignore_index=ignore_index,
            **options,
        )
    z.fusion.reached_loss = True
    return (loss.full_tensor() if isinstance(loss, DTensor) else loss).to(z.element.device)


def _may_wait_for(tensor: Tensor) -> bool:
    if torch.compiler.is_compiling():
        return False
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def replicated(tensor: Tensor | None, like: Any) -> Any:
    """Puts a plain tensor on the mesh of the DTensor `like`, and passes anything else on."""
    if tensor is None or isinstance(tensor, DTensor):
        return tensor
    return DTensor.from_local(tensor, like.device_mesh, [Replicate()] * like.device_mesh.ndim)


_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("shape", "size", "ndim", "dim", "dtype", "device"), _metadata),
    **dict.fromkeys(("is_floating_point", "is_cuda"), _metadata),
    **dict.fromkeys(("to", "float", "contiguous"), _convert),
    **dict.fromkeys(("view", "reshape", "flatten"), _reshape),
    **dict.fromkeys(("mul", "__mul__", "__rmul__"), _multiply),
    **dict.fromkeys(("div", "__truediv__"), _divide),
    "__repr__": lambda z, func, **_: f"DeferredLogits(shape={list(z.placeholder().shape)})",
    "__getitem__": _index,
    "tanh": _tanh,
    "cross_entropy": _cross_entropy,
    # FSDP2 uses these three on the output of a module that it wraps.
    "requires_grad": lambda z, func: bool(_differentiable(z)),
    "_base": lambda z, func: None,
    "register_hook": _register_hook,
}
