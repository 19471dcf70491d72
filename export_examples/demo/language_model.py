"""Predicts the next word of Python's language reference, with linear_cross_entropy."""

import re
from collections import Counter
from pydoc_data.topics import topics

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import lossops
from export_examples.demo.task import Task

CREDIT = (
    "Text: the Python language reference, by the Python Software Foundation, as shipped for help()"
)
VOCABULARY = 2048
SEQUENCE = 32
#: The label of a word that is too rare for the vocabulary. It is the losses' `ignore_index`.
RARE = -100


class LanguageModel(nn.Module):
    def __init__(self, width: int = 128, context: int = 4) -> None:
        super().__init__()
        self.context = context
        self.embedding = nn.Embedding(VOCABULARY + 1, width)
        self.mix = nn.Conv1d(width, width, context)
        self.head = nn.Linear(width, VOCABULARY)
        self.criterion = lossops.LinearCrossEntropyLoss(z_loss=1e-4)

    def hidden_states(self, tokens: Tensor) -> Tensor:
        """Returns [batch, position, width]. A position sees only the words up to its own."""
        words = self.embedding(tokens.clamp(min=-1) + 1).mT
        return F.gelu(self.mix(F.pad(words, (self.context - 1, 0)))).mT

    def forward(self, tokens: Tensor, labels: Tensor) -> Tensor:
        # The head is never called: the loss takes its tensors.
        return self.criterion(self.hidden_states(tokens), self.head.weight, labels, self.head.bias)

    @torch.jit.export
    def quality(self, tokens: Tensor, labels: Tensor) -> Tensor:
        hidden = self.hidden_states(tokens)
        results = lossops.linear_log_probs(hidden, self.head.weight, labels, self.head.bias)
        return results.is_top1.float().mean()


def _sequences() -> Tensor:
    # Several topics repeat each other's paragraphs, which must not be both trained on and held out.
    paragraphs = dict.fromkeys(part for topic in topics.values() for part in topic.split("\n\n"))
    words = re.findall(r"\w+|[.,:;()]", " ".join(paragraphs).lower())
    index = {word: rank for rank, (word, _) in enumerate(Counter(words).most_common(VOCABULARY))}
    return torch.tensor([index.get(word, RARE) for word in words]).unfold(0, SEQUENCE + 1, SEQUENCE)


def make_task() -> Task:
    sequences = _sequences()
    held_out, *rest = sequences[torch.randperm(len(sequences))].chunk(10)
    training = torch.cat(rest)
    return Task(
        name="language",
        losses="linear cross-entropy",
        quality_name="next words right",
        model=LanguageModel(),
        training=(training[:, :-1], training[:, 1:]),
        held_out=(held_out[:, :-1], held_out[:, 1:]),
        python_steps=30,
        cpp_steps=300,
        learning_rate=1e-2,
    )
