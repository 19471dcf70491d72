"""Fine-tunes a causal language model with PolyLoss in a fused head, and then with its own loss.

With ``--epsilon 0`` the two curves agree. The text is the language reference that ships with
Python, unless ``--text`` names a file.
"""

import argparse
import copy
from pathlib import Path
from pydoc_data.topics import topics

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

from lossops.integrations.transformers import fuse_lm_head

BATCH_SIZE = 2
SEQUENCE_LENGTH = 32


def finetune(model: nn.Module, batches: Tensor) -> list[float]:
    """Trains ``model``, and returns the loss of each step."""
    torch.manual_seed(0)  # Two runs can be compared only if their dropout is the same.
    model.train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    losses = []
    for tokens in batches:
        loss = model(tokens, labels=tokens).loss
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

    poly = finetune(fuse_lm_head(copy.deepcopy(model), epsilon=arguments.epsilon), batches)
    own = finetune(model, batches)
    print("step  poly_loss  cross-entropy")
    for step in range(arguments.steps):
        print(f"{step + 1:>4}  {poly[step]:>9.6f}  {own[step]:>13.6f}")


if __name__ == "__main__":
    main()
