"""The operators on a language model's logits, other than cross-entropy."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.case import Case, Inputs

TOKENS, CLASSES = 8_192, 151_936


def log_probs(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    log_p = logits.float().log_softmax(1)
    return log_p.gather(1, labels.unsqueeze(1)).squeeze(1), -(log_p.exp() * log_p).sum(1)


def by_logsumexp(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    wide = logits.float()
    logsumexp = wide.logsumexp(1)
    picked = logits.gather(1, labels.unsqueeze(1)).squeeze(1).float()
    return picked - logsumexp, logsumexp - ((wide - logsumexp.unsqueeze(1)).exp() * wide).sum(1)


def kl(student: Tensor, teacher: Tensor) -> Tensor:
    log_p, log_q = student.float().log_softmax(1), teacher.float().log_softmax(1)
    return F.kl_div(log_p, log_q, reduction="batchmean", log_target=True)


def mixed(student: Tensor, teacher: Tensor, beta: float) -> Tensor:
    log_p, log_q = student.float().log_softmax(1), teacher.float().log_softmax(1)
    log_m = torch.logaddexp(log_q + math.log(beta), log_p + math.log(1 - beta))
    terms = beta * log_q.exp() * (log_q - log_m) + (1 - beta) * log_p.exp() * (log_p - log_m)
    return terms.sum(1).mean()


def _logits(rows: int) -> Tensor:
    return torch.randn(rows, CLASSES, dtype=torch.bfloat16).mul_(2)


def make_labelled(rows: int) -> Inputs:
    return [_logits(rows), torch.randint(CLASSES, (rows,))]


def make_pair(rows: int) -> Inputs:
    return [_logits(rows), _logits(rows)]


def cases() -> Iterator[Case]:
    base = Case(
        group="logits",
        name="log-probability and entropy",
        operator="log_probs",
        make=make_labelled,
        batch=TOKENS,
        plain=log_probs,
        alternatives=(by_logsumexp,),
        wanted=(0,),
        spare_bytes=lambda inputs: 96 * len(inputs[0]),
        floor_target=0.85,
        peers=("eager", "compile"),
        compared=slice(2),
    )
    yield base
    pair = replace(base, operator="distillation_loss", make=make_pair, alternatives=())
    yield replace(pair, name="distillation, KL", plain=kl)
    yield replace(
        pair,
        name="distillation, mixed",
        plain=mixed,
        options={"beta": 0.5},
        floor_target=None,
        goals={"compile": 1.5},
    )
