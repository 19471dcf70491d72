"""Places images of the same digit close together, from their labels alone."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import lossops
from export_examples.demo.digits import Digits
from export_examples.demo.layers import digit_encoder
from export_examples.demo.task import Task

DIMENSIONS = 8


def random_partners(allowed: Tensor) -> Tensor:
    """For each row, a column that is true."""
    return torch.rand(allowed.shape, device=allowed.device).masked_fill(~allowed, -1.0).argmax(1)


def given_triplet_losses(anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    """The losses for triplets and pairs that are already chosen."""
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


class Embedding(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = digit_encoder(DIMENSIONS)

    def embed(self, images: Tensor) -> Tensor:
        return F.normalize(self.encoder(images))

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        points = self.embed(images)
        mined = lossops.batch_triplet_loss(points, labels, margin=0.5, mining="hard")
        same = labels[:, None] == labels
        positives, negatives = points[random_partners(same)], points[random_partners(~same)]
        return mined + given_triplet_losses(points, positives, negatives)

    @torch.jit.export
    def quality(
        self, queries: Tensor, query_labels: Tensor, gallery: Tensor, gallery_labels: Tensor
    ) -> Tensor:
        nearest = (self.embed(queries) @ self.embed(gallery).T).argmax(1)
        return (gallery_labels[nearest] == query_labels).float().mean()


def make_task(training: Digits, held_out: Digits) -> Task:
    return Task(
        name="embedding",
        losses="mined triplets + triplet + hinge + ranking",
        quality_name="nearest-neighbour accuracy",
        model=Embedding(),
        training=(training.images, training.labels),
        held_out=(held_out.images, held_out.labels, training.images, training.labels),
        python_steps=30,
        cpp_steps=500,
        batch_size=64,
    )
