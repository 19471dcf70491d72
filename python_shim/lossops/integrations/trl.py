"""Has TRL's trainers compute their log-probabilities with `linear_log_probs`."""

import inspect
import warnings
from typing import Any

import torch
import trl
from torch import Tensor
from transformers.integrations import is_deepspeed_zero3_enabled
from trl.trainer import utils

import lossops

__all__ = ["fuse_log_probs"]

#: The hook is private to TRL, so its meaning is known only in the releases that were tested.
_TESTED_RELEASE = "1.20"
_HOOK = "_ChunkedLogProbFunction"


def fuse_log_probs() -> None:
    """Puts `linear_log_probs` under every trainer of TRL in this process that has a chunked head.

    What lossops cannot compute stays with TRL's own code, with one warning.

    Raises:
        RuntimeError: If this TRL is not the tested release, or its hook has changed.
    """
    if not trl.__version__.startswith(f"{_TESTED_RELEASE}."):
        raise RuntimeError(
            f"fuse_log_probs: expected TRL {_TESTED_RELEASE}, but got {trl.__version__}. "
            f"Install trl=={_TESTED_RELEASE}.*, or train without fuse_log_probs."
        )
    original: Any = getattr(utils, _HOOK, None)
    if isinstance(original, _LogProbs):
        return
    replacement = _LogProbs(original)
    expected = ["ctx", *inspect.signature(replacement.apply).parameters]
    found = hasattr(original, "forward") and [*inspect.signature(original.forward).parameters]
    if found != expected:
        raise RuntimeError(
            f"fuse_log_probs: expected {utils.__name__}.{_HOOK} to take {expected}, but in this "
            f"TRL {trl.__version__} it {f'takes {found}' if found else 'is missing'}"
        )
    setattr(utils, _HOOK, replacement)


class _LogProbs:
    """Stands in for TRL's autograd function, of which the trainers call only `apply`."""

    def __init__(self, original: Any) -> None:
        self.original = original
        self.has_warned = False

    def apply(
        self,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        temperature: float,
        chunk_size: int,
        final_logit_softcapping: float | None,
        logit_scale: float,
        outputs: tuple[str, ...],
        support_ids: Tensor | None,
        score_ids: Tensor | None,
    ) -> tuple[Tensor | None, ...]:
        softcap = final_logit_softcapping
        unsupported = {
            "log_sum_sq_probs": "log_sum_sq_probs" in outputs,
            "mean_logits under a soft cap": "mean_logits" in outputs and softcap is not None,
            "support_ids": support_ids is not None,
            "score_ids": score_ids is not None,
            "a logit_scale of 0 or less": logit_scale <= 0,
            "a head that DeepSpeed ZeRO-3 shards": is_deepspeed_zero3_enabled(),
        }
        if reasons := [what for what, is_wanted in unsupported.items() if is_wanted]:
            self._warn_once(reasons)
            return self.original.apply(
                *(hidden, weight, bias, targets, temperature, chunk_size, softcap, logit_scale),
                *(outputs, support_ids, score_ids),
            )

        if hidden.dtype == torch.float32 and not torch.is_autocast_enabled(hidden.device.type):
            weight = weight.float()  # GRPO's cast_lm_head_to_fp32 casts only the hidden states.
        results = lossops.linear_log_probs(
            hidden, weight, targets, bias, temperature, logit_scale, softcap
        )
        mean_logits = None
        if "mean_logits" in outputs:
            mean_logits = _mean_logits(hidden, weight, bias) * (logit_scale / temperature)
        entropy = results.entropy if "entropy" in outputs else None
        is_top1 = results.is_top1 if "is_top1" in outputs else None
        return results.log_prob, entropy, None, mean_logits, is_top1, None

    def _warn_once(self, reasons: list[str]) -> None:
        if not self.has_warned:
            self.has_warned = True
            message = f"fuse_log_probs: TRL's own code serves the calls with {', '.join(reasons)}"
            warnings.warn(message, stacklevel=3)


@torch.no_grad()
def _mean_logits(hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The mean of a row's logits is the logit of the head's mean row."""
    # Autocast would round a matrix product to half.
    means = (hidden * weight.mean(0, dtype=torch.float32)).sum(-1)
    return means if bias is None else means + bias.mean(dtype=torch.float32)
