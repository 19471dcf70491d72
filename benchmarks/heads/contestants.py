"""Everything that is timed on a head, as a function of hidden states, weight and labels."""

import importlib
import os
from collections.abc import Callable
from functools import partial
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor

import lossops
from benchmarks.case import Function
from benchmarks.heads.cases import Size

#: Peers that take a chunk size get the one that lossops chooses.
CHUNK_ROWS = 4096


def _eager(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(F.linear(hidden, weight).float(), labels)


def _compiled(size: Size) -> Function:
    torch.compiler.reset()
    return torch.compile(_eager, fullgraph=True, dynamic=False)


def _general(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    with mock.patch.dict(os.environ, LOSSOPS_GENERAL_PATH="1"):
        return lossops.linear_cross_entropy(hidden, weight, labels)


def _log_probs(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    return -lossops.linear_log_probs(hidden, weight, labels).log_prob.mean()


def _liger(size: Size) -> Function:
    module = importlib.import_module("liger_kernel.transformers.functional")
    return module.liger_fused_linear_cross_entropy


def _tuned_liger(size: Size) -> Function:
    # Its chunks have about `tokens * width * chunk_mem_const / classes` rows.
    factor = -(-size.classes // (size.width * max(size.tokens // CHUNK_ROWS, 1)))
    return partial(_liger(size), accum_dtype=torch.float32, chunk_mem_const=factor)


def trl_head(size: Size, output: str = "entropy") -> Function:
    function = importlib.import_module("trl.kernels").ChunkedLogProbFunction
    # Its trainers take 32,768 classes at a time.
    options = (1.0, 32_768, None, 1.0, (output,))
    return lambda hidden, weight, labels: (
        -function.apply(hidden, weight, None, labels, *options)[0].mean()
    )


def _torch(size: Size) -> Function:
    # Before torch has it, this raises ImportError, as for a peer that is not installed.
    from torch.nn import LinearCrossEntropyOptions  # type: ignore[attr-defined]

    options = LinearCrossEntropyOptions(batch_chunk_size=CHUNK_ROWS, chunking_method=None)
    return partial(F.linear_cross_entropy, options=options)  # type: ignore[attr-defined]


def _ours(**options: object) -> Function:
    function: Function = lossops.linear_cross_entropy
    return partial(function, **options)


#: Each entry builds its function on the default device.
OURS: dict[str, Callable[[Size], Function]] = {
    "lossops": lambda size: _ours(),
    "general": lambda size: _general,
    "log_probs": lambda size: _log_probs,
    "chunk_size": lambda size: _ours(chunk_size=1024),
}
#: These compute another loss.
OPTIONS: dict[str, Callable[[Size], Function]] = {
    "epsilon": lambda size: _ours(epsilon=1.0),
    "z_loss": lambda size: _ours(z_loss=1e-4),
    "bias": lambda size: _ours(linear_bias=torch.randn(size.classes, requires_grad=True)),
    "weight": lambda size: _ours(weight=torch.rand(size.classes) + 0.5),
    "label_smoothing": lambda size: _ours(label_smoothing=0.1),
    "softcap": lambda size: _ours(softcap=30.0),
}
OTHERS: dict[str, Callable[[Size], Function]] = {
    "eager": lambda size: _eager,
    "compile": _compiled,
    "liger": _liger,
    "liger-tuned": _tuned_liger,
    "cce": lambda size: importlib.import_module("cut_cross_entropy").linear_cross_entropy,
    "trl": trl_head,
    "torch": _torch,
}
