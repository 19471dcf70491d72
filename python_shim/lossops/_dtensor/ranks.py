"""All the communication that lossops itself does."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx
from torch.distributed._functional_collectives import all_reduce, wait_tensor
from torch.distributed.device_mesh import DeviceMesh


@dataclass(frozen=True)
class Ranks:
    """The ranks that differ from this one only in some dimensions of a mesh."""

    mesh: DeviceMesh
    mesh_dims: tuple[int, ...]

    def all_reduce(self, values: Tensor, operation: str) -> Tensor:
        values = values.detach()
        for mesh_dim in self.mesh_dims:
            values = wait_tensor(all_reduce(values, operation, (self.mesh, mesh_dim)))
        return values

    def sum(self, values: Tensor) -> Tensor:
        """Is differentiable, provided that every rank goes on to compute the same from it."""
        return _Sum.apply(values, self) if self.mesh_dims else values


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(context: FunctionCtx, values: Tensor, ranks: Ranks) -> Tensor:
        return ranks.all_reduce(values, "sum")

    @staticmethod
    def backward(context: FunctionCtx, grad: Tensor) -> tuple[Tensor, None]:
        return grad, None
