"""What the Python and C++ trainers need to know of a task."""

from dataclasses import dataclass

from torch import Tensor, nn


@dataclass(frozen=True)
class Task:
    """A model with its data.

    ``model(*batch)`` is the loss, where ``batch`` takes the same rows from each training tensor.
    ``model.quality(*held_out)`` is a share, from 0 to 1.
    """

    name: str
    losses: str
    quality_name: str
    model: nn.Module
    training: tuple[Tensor, ...]
    held_out: tuple[Tensor, ...]
    python_steps: int
    cpp_steps: int
    batch_size: int = 32
    learning_rate: float = 3e-3
