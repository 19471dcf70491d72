"""Has a model of transformers compute its training loss with `linear_cross_entropy`."""

import functools
import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import nn
from torch.utils._pytree import tree_map_only
from transformers import PreTrainedModel

from lossops.functional import linear_cross_entropy
from lossops.integrations._deferred_logits import DeferLinear, DeferredLogits, Fusion, replicated

__all__ = ["fuse_lm_head"]

Model = TypeVar("Model", bound=nn.Module)

_TENSOR_PARALLEL = "transformers.distributed.tensor_parallel"
_OPTIONS = (
    *("weight", "ignore_index", "label_smoothing", "epsilon", "z_loss"),
    *("logit_scale", "softcap", "chunk_size"),
)


def fuse_lm_head(model: Model, **options: Any) -> Model:
    """Makes `model` compute its loss with no logits, in training mode and when it is given labels.

    Such a call returns None for the logits. Every other call is unchanged.

    Args:
        model: A language model of transformers, or a wrapper of one such as PEFT's.
        **options: Those of `linear_cross_entropy`, but for `reduction` and `normalizer`, which
            follow the model's own loss. None stands for the default. A second call replaces them.

    Returns:
        `model`, which is changed in place.

    Raises:
        ValueError: If the loss needs the logits. What the model does with its head's output shows
            only when it runs, so that error comes from the first training step.
    """
    options = _checked(options)
    inner = _language_model_in(model)
    fusion = getattr(inner, "_lossops_fusion", None) or Fusion(type(inner).__name__, options)
    fusion.options = options
    _prepare_head(inner, fusion)
    if not hasattr(inner, "_lossops_fusion"):
        inner._lossops_fusion = fusion
        inner.register_forward_hook(_warn_if_bypassed, with_kwargs=True)
    # A hook would not do, as PEFT calls `forward` directly.
    if not isinstance(inner.forward, _ModelForward):
        names = [*inspect.signature(inner.forward).parameters]
        labels_position = names.index("labels") if "labels" in names else None
        _replace_forward(
            inner, _ModelForward(_model_forward, inner, inner.forward, labels_position)
        )
    return model


def _checked(options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options that are not None, once the operator has accepted them."""
    if unknown := sorted(options.keys() - {*_OPTIONS}):
        raise TypeError(
            f"fuse_lm_head: expected options among {', '.join(_OPTIONS)}, but got "
            f"{', '.join(unknown)}"
        )
    given = {name: value for name, value in options.items() if value is not None}
    if not isinstance(weight := given.get("weight"), torch.Tensor | None):
        raise TypeError(
            f"fuse_lm_head: expected weight to be a tensor, but got {type(weight).__name__}"
        )
    one = torch.empty(1, 1, device="meta")
    numbers = {name: value for name, value in given.items() if name != "weight"}
    linear_cross_entropy(one, one, one[0].long(), **numbers)
    return given


def _language_model_in(model: nn.Module) -> PreTrainedModel:
    modules = model.modules() if isinstance(model, nn.Module) else ()
    found = [module for module in modules if isinstance(module, PreTrainedModel)]
    if not found or not {*found} <= {*found[0].modules()}:
        raise TypeError(
            "fuse_lm_head: expected model to be or to hold one PreTrainedModel, but got "
            f"{type(model).__name__}, which holds {'several' if found else 'none'}"
        )
    return found[0]


class _ModelForward(functools.partial[Any]):
    """A model's `forward`. Unlike a closure or a method, a partial is pickled as it is."""

    @property
    def __func__(self) -> Callable[..., Any]:
        """accelerate binds this again. Without it, a deep copy would run the original model."""
        _, forward, labels_position = self.args
        unbound = forward.__func__

        def function(model: PreTrainedModel, /, *args: Any, **kwargs: Any) -> Any:
            bound = functools.partial(unbound, model)
            return _model_forward(model, bound, labels_position, *args, **kwargs)

        # With `functools.wraps`, accelerate's `unwrap_model` would strip this function too.
        function.__name__ = "forward"
        function.__signature__ = inspect.signature(unbound)  # type: ignore[attr-defined]
        return function


def _replace_forward(module: nn.Module, forward: Callable[..., Any]) -> None:
    """Keeps the signature, which Trainer reads."""
    module.forward = functools.update_wrapper(forward, module.forward, updated=())


def _prepare_head(model: PreTrainedModel, fusion: Fusion) -> None:
    head = model.get_output_embeddings()
    if not isinstance(head, nn.Module):
        fusion.refuse("has no output embeddings")
    if head._backward_hooks or head._backward_pre_hooks:
        fusion.refuse("has a backward hook on its head")
    forward = head.forward
    if not (isinstance(forward, functools.partial) and forward.args[-1:] == (fusion,)):
        # Dynamo would go on to trace the `forward` that it saw before.
        torch.compiler.disable(_wrap_head)(head, fusion)


def _wrap_head(head: nn.Module, fusion: Fusion) -> None:
    _replace_forward(head, functools.partial(_head_forward, head, head.forward, fusion))


def _model_forward(
    model: PreTrainedModel,
    forward: Callable[..., Any],
    labels_position: int | None,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Runs the model's own `forward`, while its head defers the logits."""
    labels = kwargs.get("labels")
    if labels_position is not None and labels_position < len(args):
        labels = args[labels_position]
    fusion = model._lossops_fusion
    if labels is None or not model.training:
        if fusion.options and torch.is_grad_enabled():
            if model.training:
                _warn_of_no_effect("without labels, which Trainer withholds if it takes the loss")
            elif labels is not None:
                _warn_of_no_effect("in evaluation mode. Call model.train() to train")
        return forward(*args, **kwargs)

    _prepare_head(model, fusion)  # PEFT and resize_token_embeddings replace the head.
    fusion.is_deferring, fusion.reached_loss = True, False
    fusion.is_grad_enabled = torch.is_grad_enabled()
    try:
        output = forward(*args, **kwargs)
    finally:
        fusion.is_deferring = False
    if not fusion.reached_loss:
        fusion.refuse("takes no cross-entropy of `F.linear` in its output embeddings")
    return tree_map_only(DeferredLogits, lambda logits: None, output)


def _head_forward(
    head: nn.Module, forward: Callable[..., Any], fusion: Fusion, /, *args: Any, **kwargs: Any
) -> Any:
    if not fusion.is_deferring:
        return forward(*args, **kwargs)
    if forward.__module__ == _TENSOR_PARALLEL and not hasattr(forward, "__wrapped__"):
        # That wrapper would gather the logits. The operator takes the sharded head instead.
        forward, args = type(head).forward, (head, replicated(args[0], head.weight), *args[1:])
    # FSDP may free the parameters that it has gathered as soon as the head returns.
    with DeferLinear(fusion, copy_parameters=hasattr(head, "_is_fsdp_managed_module")):
        return forward(*args, **kwargs)


def _warn_if_bypassed(
    model: PreTrainedModel, args: object, kwargs: Mapping[str, Any], output: object
) -> None:
    fusion = model._lossops_fusion
    if kwargs.get("fused_lm_head"):
        _warn_of_no_effect(
            "under TRL's trainers, which compute their own loss. Call "
            "lossops.integrations.trl.fuse_log_probs() instead"
        )
    elif model.training and kwargs.get("labels") is not None and not fusion.reached_loss:
        _warn_of_no_effect("since the model's forward was replaced. Call it again")
    fusion.reached_loss = False


def _warn_of_no_effect(when: str) -> None:
    if not torch.compiler.is_compiling():  # A warning would break the graph.
        warnings.warn(f"fuse_lm_head and its options have no effect {when}.", stacklevel=2)
