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
            follow the model's own loss. A second call replaces them.

    Returns:
        `model`, which is changed in place.

    Raises:
        ValueError: If the loss needs the logits. What the model does with its head's output shows
            only when it runs, so that error comes from the first training step.
    """
    if unknown := sorted(options.keys() - {*_OPTIONS}):
        raise TypeError(
            f"fuse_lm_head: expected options among {', '.join(_OPTIONS)}, but got "
            f"{', '.join(unknown)}"
        )
    modules = model.modules() if isinstance(model, nn.Module) else ()
    inner = next((module for module in modules if isinstance(module, PreTrainedModel)), None)
    if inner is None:
        raise TypeError(
            "fuse_lm_head: expected model to be or to hold a PreTrainedModel, but got "
            f"{type(model).__name__}"
        )
    if hasattr(inner, "_lossops_fusion"):
        inner._lossops_fusion.options = options
        return model

    fusion = Fusion(type(inner).__name__, options)
    _prepare_head(inner, fusion)
    names = [*inspect.signature(inner.forward).parameters]
    # A hook would not do, as PEFT calls `forward` directly.
    _wrap_forward(inner, _model_forward, names.index("labels") if "labels" in names else None)
    inner.register_forward_pre_hook(_warn_under_trl, with_kwargs=True)
    inner._lossops_fusion = fusion
    return model


def _wrap_forward(module: nn.Module, wrapper: Callable[..., Any], *args: object) -> None:
    """Keeps the signature, which Trainer reads. Unlike a closure, a partial can be pickled."""
    forward = functools.partial(wrapper, module, module.forward, *args)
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
        torch.compiler.disable(_wrap_forward)(head, _head_forward, fusion)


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
    if labels is None or not model.training:
        return forward(*args, **kwargs)

    fusion = model._lossops_fusion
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


def _warn_under_trl(model: nn.Module, args: object, kwargs: Mapping[str, Any]) -> None:
    if kwargs.get("fused_lm_head"):
        warnings.warn(
            "fuse_lm_head and its options have no effect under TRL's trainers, which compute their "
            "own loss. Call lossops.integrations.trl.fuse_log_probs() instead.",
            stacklevel=2,
        )
