"""Fine-tunes a sentence encoder in sentence-transformers' own trainer, with a loss from lossops.

The sentences come from the language reference that ships with Python. A pair is a sentence and the
next one. With --mining, a sentence's label is the topic that it stands under, and the loss mines
triplets from each batch.
"""

import argparse
import os
import re
import tempfile
from pydoc_data.topics import topics

import torch
from datasets import Dataset
from sentence_transformers import (
    SentenceTransformer,
    SentenceTransformerTrainer,
    SentenceTransformerTrainingArguments,
)
from sentence_transformers.sentence_transformer import losses as stock_losses
from torch import nn
from transformers import PrinterCallback

from lossops.integrations import sentence_transformers as fused_losses

TOPICS = ["assignment", "exceptions", "formatstrings", "import", "naming", "try"]
SENTENCES = 16  # Each topic gives this many.
BATCH = 24
MOST_TOKENS = 24
TRIPLET_LOSSES = {
    "hard": "BatchHardTripletLoss",
    "semihard": "BatchSemiHardTripletLoss",
    "all": "BatchAllTripletLoss",
}


def sentences_on(topic: str) -> list[str]:
    prose = " ".join(line for line in topics[topic].splitlines() if line[:1].isalpha())
    return [x for x in re.split(r"(?<=\.)\s+", prose) if len(x) > 30][:SENTENCES]


def pairs() -> Dataset:
    groups = map(sentences_on, TOPICS)
    found = (pair for group in groups for pair in zip(group[::2], group[1::2], strict=False))
    return Dataset.from_list([{"anchor": first, "positive": second} for first, second in found])


def labelled_sentences() -> Dataset:
    groups = enumerate(map(sentences_on, TOPICS))
    return Dataset.from_list([{"sentence": x, "label": i} for i, group in groups for x in group])


def loss_for(model: SentenceTransformer, mining: str | None, stock: bool) -> nn.Module:
    losses = stock_losses if stock else fused_losses  # This is the one change.
    if mining is None:
        return losses.MultipleNegativesRankingLoss(model)
    cosine = stock_losses.BatchHardTripletLossDistanceFunction.cosine_distance
    return getattr(losses, TRIPLET_LOSSES[mining])(model, cosine, margin=0.2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default="sentence-transformers/all-MiniLM-L6-v2", help="hub name or folder"
    )
    parser.add_argument("--mining", choices=TRIPLET_LOSSES, help="train on triplets, not on pairs")
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--stock", action="store_true", help="use the library's own loss")
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error("--steps must be at least 1")

    if arguments.device.index:  # The trainer always takes the first GPU that it sees.
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        index = arguments.device.index
        os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[index] if visible else str(index)
    model = SentenceTransformer(arguments.model, device="cpu")
    model.max_seq_length = MOST_TOKENS
    dataset = labelled_sentences() if arguments.mining else pairs()
    with tempfile.TemporaryDirectory() as folder:
        settings = SentenceTransformerTrainingArguments(
            folder,
            max_steps=arguments.steps,
            per_device_train_batch_size=BATCH,
            per_device_eval_batch_size=len(dataset),
            use_cpu=arguments.device.type == "cpu",
            logging_steps=1,
            save_strategy="no",
            disable_tqdm=True,
            report_to="none",
        )
        loss = loss_for(model, arguments.mining, arguments.stock)
        trainer = SentenceTransformerTrainer(model, settings, dataset, dataset, loss)
        trainer.remove_callback(PrinterCallback)
        print(f"before, on the training set: loss {trainer.evaluate()['eval_loss']:.4f}")
        trainer.train()
        for entry in trainer.state.log_history:
            if "loss" in entry:
                print(f"step {entry['step']:>3}: loss {entry['loss']:.4f}")
        print(f"after, on the training set: loss {trainer.evaluate()['eval_loss']:.4f}")


if __name__ == "__main__":
    main()
