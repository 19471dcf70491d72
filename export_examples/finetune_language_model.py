"""Fine-tunes a causal language model with poly_loss, and then again with its own loss.

With ``--epsilon 0`` the two curves agree. The text is the language reference that ships with
Python, unless ``--text`` names a file.
"""

import argparse
import copy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

import lossops

BATCH_SIZE = 2
SEQUENCE_LENGTH = 32
IGNORE_INDEX = -100  # The default of poly_loss.


def next_token_loss(logits: Tensor, tokens: Tensor, epsilon: float) -> Tensor:
    """The loss of ``[batch, time, vocabulary]`` logits against each position's next token."""
    # The labels are shifted, because a slice of the logits would cost autograd a second gradient.
    labels = nn.functional.pad(tokens[:, 1:], (0, 1), value=IGNORE_INDEX)
    return lossops.poly_loss(logits.flatten(0, 1), labels.flatten(), epsilon, expected_grad=1.0)


def poly_loss(model: nn.Module, tokens: Tensor, epsilon: float) -> Tensor:
    return next_token_loss(model(tokens).logits, tokens, epsilon)


def own_loss(model: nn.Module, tokens: Tensor) -> Tensor:
    return model(tokens, labels=tokens).loss


def finetune(
    model: nn.Module, batches: Tensor, compute_loss: Callable[[nn.Module, Tensor], Tensor]
) -> list[float]:
    """Trains a copy of ``model``, and returns the loss of each step."""
    model = copy.deepcopy(model).eval()  # Without dropout, so that two runs can be compared.
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    losses = []
    for tokens in batches:
        loss = compute_loss(model, tokens)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="hub name or folder")
    parser.add_argument("--text", type=Path)
    parser.add_argument("--epsilon", type=float, default=1.0)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--device", type=torch.device, default="cpu")
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error("--steps must be at least 1")

    text = arguments.text.read_text() if arguments.text else " ".join(topics["types"].split())
    needed = arguments.steps * BATCH_SIZE * SEQUENCE_LENGTH
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    tokens = tokenizer(text, truncation=True, max_length=needed).input_ids
    if len(tokens) < needed:
        parser.error(f"{arguments.steps} steps need {needed} tokens; the text has {len(tokens)}")
    batches = torch.tensor(tokens, device=arguments.device).view(-1, BATCH_SIZE, SEQUENCE_LENGTH)
    model = AutoModelForCausalLM.from_pretrained(arguments.model).to(arguments.device)

    poly = finetune(model, batches, partial(poly_loss, epsilon=arguments.epsilon))
    own = finetune(model, batches, own_loss)
    print("step  poly_loss  cross-entropy")
    for step in range(arguments.steps):
        print(f"{step + 1:>4}  {poly[step]:>9.6f}  {own[step]:>13.6f}")


if __name__ == "__main__":
    main()
