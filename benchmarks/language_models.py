"""Whole training steps of models of transformers, each with its own head and with fused ones."""

from __future__ import annotations

import copy
import gc
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.case import Function
from benchmarks.heads.cases import Limit, Size
from benchmarks.heads.contestants import OTHERS, trl_head
from benchmarks.measure import Record
from benchmarks.training import Step, compare_steps

if TYPE_CHECKING:
    from transformers import PreTrainedModel

IGNORE_INDEX = -100
#: The package of each rival head. A rival takes part if it is chosen and installed.
RIVALS = {"liger": "liger_kernel", "liger-tuned": "liger_kernel", "trl": "trl"}
SIZES = (
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"),
    *("num_attention_heads", "num_key_value_heads", "head_dim"),
)


@dataclass(frozen=True)
class Workload:
    name: str
    #: The arguments of `AutoConfig.for_model`.
    config: dict[str, Any]
    sequences: int = 8
    length: int = 1024
    #: The share of each sequence that is a prompt, whose labels are ignored.
    prompt: float = 0.0
    group: str = "transformers"
    devices: tuple[str, ...] = ("cuda",)


def _config(model_type: str, *sizes: int, **more: int) -> dict[str, Any]:
    return {"model_type": model_type, **dict(zip(SIZES, sizes, strict=True)), **more}


def cases() -> list[Workload]:
    qwen = Workload("Qwen3 0.6B", _config("qwen3", 151_936, 1024, 3072, 28, 16, 8, 128))
    gemma = _config("gemma3_text", 262_144, 640, 2048, 18, 4, 1, 256, sliding_window=512)
    return [
        Workload("GPT-2", {"model_type": "gpt2"}, sequences=16),
        Workload("Gemma 270M", gemma),
        qwen,
        Workload("Llama 1B", _config("llama", 128_256, 2048, 8192, 16, 32, 8, 64)),
        replace(qwen, name="Qwen3 0.6B, half ignored", prompt=0.5),
    ]


def _trl(size: Size) -> Function:
    """As in its trainers, ignored rows are dropped. It is spared the entropy that they log."""
    head = trl_head(size, "log_probs")

    def loss(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
        kept = (labels != IGNORE_INDEX).nonzero().squeeze(1)
        return head(hidden.index_select(0, kept), weight, labels[kept])

    return loss


def _own_loss(model: PreTrainedModel, tokens: Tensor, labels: Tensor) -> Tensor:
    return model(tokens, labels=labels).loss


def _rival_loss(head: Function, model: PreTrainedModel, tokens: Tensor, labels: Tensor) -> Tensor:
    hidden = model.base_model(tokens).last_hidden_state.flatten(0, 1)
    shifted = F.pad(labels[:, 1:], (0, 1), value=IGNORE_INDEX).flatten()
    return head(hidden, model.get_output_embeddings().weight, shifted)


def measure(case: Workload, chosen: list[str], device: str, repeats: int) -> Record:
    # Importing transformers takes seconds, and no other group needs it.
    from transformers import AutoConfig, AutoModelForCausalLM

    from lossops.integrations.transformers import fuse_lm_head

    torch.cuda.empty_cache()
    torch.manual_seed(0)
    config = AutoConfig.for_model(**case.config, tie_word_embeddings=True, use_cache=False)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).train()
        tokens = torch.randint(config.vocab_size, (case.sequences, case.length))
    labels = tokens.clone()
    labels[:, : round(case.prompt * case.length)] = IGNORE_INDEX
    # A rate of 0 does all the work of a step, and lets every head see the same weights.
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.0, fused=True)

    def step(compute_loss: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        loss = compute_loss(tokens, labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    def build(name: str) -> Step:
        if name == "stock":
            return partial(step, partial(_own_loss, model))
        if name == "lossops":
            twin = copy.deepcopy(model, {id(x): x for x in model.parameters()})
            return partial(step, partial(_own_loss, fuse_lm_head(twin)))
        size = Size(tokens.numel(), config.hidden_size, config.vocab_size)
        head = _trl(size) if name == "trl" else OTHERS[name](size)
        return partial(step, partial(_rival_loss, head, model))

    rivals = [x for x in RIVALS if x in chosen and importlib.util.find_spec(RIVALS[x])]
    builders = {name: partial(build, name) for name in ("stock", "lossops", *rivals)}
    records = compare_steps(builders, device, repeats)
    gc.collect()  # A fused model refers to itself, and must not be freed during a later row's peak.
    return {
        "inputs": [str(list(tokens.shape))],
        "limits": [Limit("lossops", other, 1) for other in ("stock", *RIVALS)],
        "peers": records,
    }
