"""Places images of the same digit close together, with the triplet, hinge and ranking losses."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import lossops
from export_examples.demo.digits import Digits
from export_examples.demo.layers import digit_encoder
from export_examples.demo.task import Task

DIMENSIONS = 8
TRIPLETS_PER_IMAGE = 8


class Embedding(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = digit_encoder(DIMENSIONS)

    def embed(self, images: Tensor) -> Tensor:
        return F.normalize(self.encoder(images))

    def forward(self, anchors: Tensor, positives: Tensor, negatives: Tensor) -> Tensor:
        anchor, positive, negative = self.embed(torch.cat([anchors, positives, negatives])).chunk(3)
        near = F.pairwise_distance(anchor, positive)
        far = F.pairwise_distance(anchor, negative)
        same = torch.ones_like(near)
        distances, signs = torch.cat([near, far]), torch.cat([same, -same])
        triplet = lossops.triplet_margin_loss(
            anchor, positive, negative, margin=0.5, swap=True, expected_grad=1.0
        )
        hinge = lossops.hinge_embedding_loss(distances, signs, expected_grad=1.0)
        # Every negative pair of the batch should lie farther apart than every positive pair.
        ranking = lossops.margin_ranking_loss(far[:, None], near[None], same[None], margin=0.5)
        return triplet + hinge + ranking

    @torch.jit.export
    def quality(
        self, queries: Tensor, query_labels: Tensor, gallery: Tensor, gallery_labels: Tensor
    ) -> Tensor:
        nearest = (self.embed(queries) @ self.embed(gallery).T).argmax(1)
        return (gallery_labels[nearest] == query_labels).float().mean()


def draw_triplets(digits: Digits) -> tuple[Tensor, ...]:
    """Gives each image random partners: some of its own digit, and as many of other digits."""
    same = (digits.labels[:, None] == digits.labels).float()
    anchors = torch.arange(len(same)).repeat_interleave(TRIPLETS_PER_IMAGE)
    positives = torch.multinomial(same - torch.eye(len(same)), TRIPLETS_PER_IMAGE).flatten()
    negatives = torch.multinomial(1 - same, TRIPLETS_PER_IMAGE).flatten()
    return tuple(digits.images[rows] for rows in (anchors, positives, negatives))


def make_task(training: Digits, held_out: Digits) -> Task:
    return Task(
        name="embedding",
        losses="triplet + hinge + ranking",
        quality_name="nearest-neighbour accuracy",
        model=Embedding(),
        training=draw_triplets(training),
        held_out=(held_out.images, held_out.labels, training.images, training.labels),
        python_steps=30,
        cpp_steps=500,
    )
