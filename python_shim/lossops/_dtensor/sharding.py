"""How one call is split over a mesh, and the way from its DTensors to local tensors and back."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from lossops._dtensor.axes import ACROSS_ROWS, CLASSES, Axis, axes_of
from lossops._dtensor.ranks import Ranks

#: A function's arguments by name.
Call = dict[str, Any]

_GATHER_ADVICE = (
    "This loss compares every row with every other. Pass {0}.redistribute(placements="
    "[Replicate()]), or compare each rank's rows with gathered ones, as docs/embeddings.md shows"
)
_FSDP_ADVICE = (
    ". Under FSDP2, pass linear_weight.full_tensor(grad_placements=[Partial('avg')]) instead"
)


def tensors_of(call: Call) -> dict[str, Tensor]:
    return {key: value for key, value in call.items() if isinstance(value, Tensor)}


def _refuse_create_graph(operator: str, grad: Tensor) -> None:
    """The backward of `to_local` cuts the graph, so a second derivative would silently be 0."""
    if torch.is_grad_enabled():
        raise RuntimeError(
            f"lossops::{operator}: expected only a first derivative of DTensors, but got "
            "create_graph=True. Pass plain tensors for second derivatives"
        )


class Sharding:
    """Each dimension of the mesh splits the batch, the classes or nothing."""

    def __init__(self, operator: str, call: Call) -> None:
        self.operator = operator
        tensors = tensors_of(call)
        self.dtensors = {key: x for key, x in tensors.items() if isinstance(x, DTensor)}
        self.mesh = next(iter(self.dtensors.values())).device_mesh
        self._check(tensors)
        self.axes = {key: axes_of(operator, key, x) for key, x in tensors.items()}
        #: A tensor of another size along an axis is broadcast.
        self.sizes: dict[Axis, int] = {}
        for key, x in tensors.items():
            for axis, size in zip(self.axes[key], x.shape, strict=True):
                if self.sizes.get(axis, 1) == 1:
                    self.sizes[axis] = size
        #: This has the axis that each dimension of the mesh splits.
        self.split = [self._split_axis(mesh_dim) for mesh_dim in range(self.mesh.ndim)]
        split = list(enumerate(self.split))
        self.batch_ranks = Ranks(self.mesh, tuple(i for i, axis in split if isinstance(axis, int)))
        self.class_ranks = Ranks(self.mesh, tuple(i for i, axis in split if axis == CLASSES))

    def _check(self, tensors: dict[str, Tensor]) -> None:
        # Beside a head that FSDP2 has sharded, a plain input differs between the ranks.
        first = next(iter(tensors))
        for key, x in tensors.items():
            if key not in self.dtensors and (key == first or x.requires_grad):
                other = next(iter(self.dtensors))
                advice = _FSDP_ADVICE if other == "linear_weight" else ""
                raise TypeError(
                    f"lossops::{self.operator}: expected {key} to be a DTensor, as {other} is, but "
                    f"got a plain tensor. If every rank has the same {key}, pass "
                    f"DTensor.from_local({key}, mesh), and if each has a shard, its placements "
                    f"too{advice}"
                )
        for key, x in self.dtensors.items():
            if x.device_mesh != self.mesh:
                raise RuntimeError(
                    f"lossops::{self.operator}: expected {key} to be on {self.mesh}, but got "
                    f"{x.device_mesh}"
                )

    def _split_axis(self, mesh_dim: int) -> Axis:
        axes = []
        for key, x in self.dtensors.items():
            placement = x.placements[mesh_dim]
            if type(placement) is Shard:
                axes.append(self.axes[key][placement.dim])
                if axes[-1] is None:
                    advice = "Shard the batch, or redistribute {0} to Replicate()"
                    advice = _GATHER_ADVICE if self.operator in ACROSS_ROWS else advice
                    raise RuntimeError(
                        f"lossops::{self.operator}: expected {key} to be whole in dimension "
                        f"{placement.dim}, but got placements {x.placements}. {advice.format(key)}"
                    )
        # Sharded classes stay so, as gathering a batch costs less than gathering a head.
        return CLASSES if CLASSES in axes else next(iter(axes), None)

    def local(self, key: str, x: Tensor) -> Tensor:
        """Returns this rank's part of an argument. A plain tensor counts as replicated."""
        dims = {
            axis: dim
            for dim, axis in enumerate(self.axes[key])
            if axis is not None and x.shape[dim] == self.sizes[axis]
        }
        placements: list[Placement] = [
            Shard(dims[axis]) if axis in dims else Replicate() for axis in self.split
        ]
        # What all ranks read while they split the work gets a part of its gradient from each.
        grad_placements = [
            Partial() if axis is not None and axis not in dims else placement
            for axis, placement in zip(self.split, placements, strict=True)
        ]
        whole = x if isinstance(x, DTensor) else DTensor.from_local(x, self.mesh)
        if whole.placements != tuple(placements):
            whole = whole.redistribute(placements=placements)
        local = whole.to_local(grad_placements=grad_placements)
        if CLASSES in dims and local.shape[dims[CLASSES]] != len(self.own_classes()):
            raise RuntimeError(
                f"lossops::{self.operator}: expected this rank's shard of {key} to have "
                f"{len(self.own_classes())} classes, as torch.chunk cuts them, but got "
                f"{local.shape[dims[CLASSES]]}"
            )
        if local.requires_grad and not torch.compiler.is_compiling():
            local.register_hook(partial(_refuse_create_graph, self.operator))
        return local

    def joined(self, result: Tensor, whole: Tensor) -> DTensor:
        """Returns a local result as a DTensor that has the shape of `whole`."""
        placements = [
            Shard(axis % whole.dim()) if isinstance(axis, int) and whole.dim() else Replicate()
            for axis in self.split
        ]
        return DTensor.from_local(
            result.contiguous(), self.mesh, placements, shape=whole.shape, stride=whole.stride()
        )

    def own_classes(self) -> range:
        """A Shard cuts as torch.chunk does, so the last ranks may have fewer classes, or none."""
        classes = range(self.sizes[CLASSES])
        for mesh_dim in self.class_ranks.mesh_dims:
            size = -(-len(classes) // self.mesh.size(mesh_dim))
            first = size * self.mesh.get_local_rank(mesh_dim)
            classes = classes[first : first + size]
        return classes
