"""Ways to place a tensor in memory. Gaps hold poison, so a stray read spoils the result."""

import torch


def _inside(tensor, outer_shape, index):
    poison = torch.nan if tensor.is_floating_point() else 101
    outer = torch.full(outer_shape, poison, dtype=tensor.dtype, device=tensor.device)
    return outer[index].view(tensor.shape).copy_(tensor)


def contiguous(tensor):
    return tensor.contiguous()


def offset(tensor):
    return _inside(tensor, [tensor.numel() + 1], slice(1, None))


def row_strided(tensor):
    *outer, width = tensor.shape
    return _inside(tensor, [*outer, (width // 8 + 1) * 8], (..., slice(width)))


def sliced(tensor):
    """No two dimensions can be merged, and no row is aligned."""
    return _inside(tensor, [size + 1 for size in tensor.shape], (slice(1, None),) * tensor.dim())


def every_other(tensor):
    return _inside(tensor, [*tensor.shape, 2], (..., 1))


def transposed(tensor):
    order = list(reversed(range(tensor.dim())))
    return tensor.permute(order).contiguous().permute(order)


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if tensor.dim() > 1 else tensor


def expanded(tensor):
    """Stride 0 in the first dimension: the one layout that changes the values."""
    return tensor[:1].expand(tensor.shape)


LAYOUTS = [
    contiguous,
    offset,
    row_strided,
    sliced,
    every_other,
    transposed,
    channels_last,
    expanded,
]


def freed(tensor):
    """A copy that has lost its memory, as under sharded training."""
    copy = tensor.clone()
    copy.untyped_storage().resize_(0)
    return copy


def shrunk(tensor):
    copy = tensor.clone()
    copy.untyped_storage().resize_(copy.nbytes - 1)
    return copy


def place(tensor, layout):
    return layout(tensor) if tensor.dim() else tensor


def move(tensor, device):
    """Unlike `Tensor.to`, keeps gaps and offsets, and launches no kernel."""
    if tensor.device == torch.device(device):
        return tensor
    if tensor.numel() == 0:
        return tensor.to(device)
    length = tensor.untyped_storage().nbytes() // tensor.element_size()
    storage = tensor.as_strided([length], [1], 0).to(device)
    return storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
