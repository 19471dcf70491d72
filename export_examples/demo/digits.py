"""The data: the 1,797 handwritten 8 x 8 digits that come with scikit-learn."""

from dataclasses import dataclass

import torch
from sklearn.datasets import load_digits
from torch import Tensor

CLASSES = 10
CREDIT = (
    "Data: Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak "
    "(UCI Machine Learning Repository), as shipped with scikit-learn"
)


@dataclass(frozen=True)
class Digits:
    images: Tensor  # [N, 1, 8, 8], from 0 to 1
    labels: Tensor  # [N]


def load_split() -> tuple[Digits, Digits]:
    """Returns a random three quarters for training, and the rest to hold out."""
    data = load_digits()
    images = torch.from_numpy(data.images).float().unsqueeze(1) / 16
    labels = torch.from_numpy(data.target).long()
    held_out, *rest = torch.randperm(len(labels)).chunk(4)
    training = torch.cat(rest)
    return Digits(images[training], labels[training]), Digits(images[held_out], labels[held_out])
