"""Fine-tunes a sentence encoder with batch_triplet_loss, so that sentences on one subject meet.

The sentences come from the language reference that ships with Python, and a sentence's label is
the topic that it stands under. No triplets are prepared: the loss mines them from each batch.
"""

import argparse
import re
from pydoc_data.topics import topics

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AutoModel, AutoTokenizer

import lossops

TOPICS = ["assignment", "exceptions", "formatstrings", "import", "naming", "try"]
#: For each topic.
SENTENCES = 16
IN_A_BATCH = 4
MOST_TOKENS = 24
MARGIN = 0.2


def sentences_on(topic: str) -> list[str]:
    prose = " ".join(line for line in topics[topic].splitlines() if line[:1].isalpha())
    return [sentence for sentence in re.split(r"(?<=\.)\s+", prose) if len(sentence) > 30]


def embed(model: nn.Module, tokens: Tensor, mask: Tensor) -> Tensor:
    """The sum of the tokens' states, which under cosine distance is as good as their mean."""
    return (model(tokens, attention_mask=mask).last_hidden_state * mask[..., None]).sum(1)


def report(stage: str, embeddings: Tensor, labels: Tensor, criterion: nn.Module) -> None:
    loss = criterion(embeddings, labels)
    units = F.normalize(embeddings)
    nearest = (units @ units.T).fill_diagonal_(-1).argmax(1)
    share = (labels[nearest] == labels).float().mean()
    print(f"{stage}, on the training set: nearest on the same topic {share:.2f}, loss {loss:.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default="sentence-transformers/all-MiniLM-L6-v2", help="hub name or folder"
    )
    parser.add_argument("--mining", choices=["hard", "semihard", "all"], default="hard")
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--device", type=torch.device, default="cpu")
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error("--steps must be at least 1")

    torch.manual_seed(0)
    groups = [sentences_on(topic)[:SENTENCES] for topic in TOPICS]
    labels = torch.arange(len(groups)).repeat_interleave(torch.tensor([len(g) for g in groups]))
    encoded = AutoTokenizer.from_pretrained(arguments.model)(
        [sentence for group in groups for sentence in group],
        padding=True,
        truncation=True,
        max_length=MOST_TOKENS,
        return_tensors="pt",
    )
    tokens, mask, labels = (
        x.to(arguments.device) for x in (encoded.input_ids, encoded.attention_mask, labels)
    )
    model = AutoModel.from_pretrained(arguments.model).to(arguments.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    criterion = lossops.BatchTripletLoss(MARGIN, arguments.mining, "cosine")
    members = (labels == torch.arange(len(groups), device=arguments.device)[:, None]).float()

    with torch.no_grad():
        report("before", embed(model.eval(), tokens, mask), labels, criterion)
    model.train()
    for step in range(arguments.steps):
        # A few sentences of each topic, so that every anchor has positives.
        rows = torch.multinomial(members, IN_A_BATCH).flatten()
        loss = criterion(embed(model, tokens[rows], mask[rows]), labels[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step + 1:>3}: loss {loss.item():.4f}")
    with torch.no_grad():
        report("after", embed(model.eval(), tokens, mask), labels, criterion)


if __name__ == "__main__":
    main()
