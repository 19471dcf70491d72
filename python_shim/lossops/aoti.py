"""Compiles a training step into an AOTInductor package, for ``<lossops/compiled_step.h>``."""

import hashlib
import io
import os
import warnings
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
import torch._inductor
from torch import Tensor, nn
from torch._subclasses import FakeTensorMode
from torch.export._trace import _ignore_backend_decomps
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from lossops._build_info import minor_version
from lossops._library import build_info

__all__ = ["compile_step"]

_Step = Callable[[list[Tensor], list[Tensor]], list[Tensor]]
_CHECKSUM_LENGTH = 40


def compile_step(
    model: nn.Module,
    batch: Sequence[Tensor],
    path: str | os.PathLike[str],
    inductor_configs: dict[str, object] | None = None,
) -> None:
    """Compiles the forward and backward of ``model(*batch)``, which is a scalar loss.

    The package holds the model's parameters and buffers as they are now. It keeps the model's mode,
    training or evaluation, and its device. The model itself is not changed.

    Args:
        batch: An example. Later batches may differ from it in the first dimension only.
        path: The file to write, whose name ends in ``.pt2``.
        inductor_configs: As for ``torch._inductor.aoti_compile_and_package``.
    """
    _check_arguments(model, batch, path)
    trained = {name: x for name, x in model.named_parameters() if x.requires_grad}
    # The step's outputs follow this order, and the frozen parameters, which have none, come last.
    named = trained | dict(model.named_buffers()) | dict(model.named_parameters())
    # A copy is dense, so it keeps its strides when C++ moves it to the device.
    state = [x.detach().clone() for x in named.values()]
    # A tensor that is passed twice would be traced as one input.
    examples = [x.detach().clone(memory_format=torch.contiguous_format) for x in batch]

    step = _functional_step(model, list(named), len(trained))
    # The choice of a convolution's library depends on the batch size, and would bound it.
    with _ignore_backend_decomps(), torch.backends.cudnn.flags(enabled=False):
        graph, least, most = _trace(step, state, examples)
        rows = {0: torch.export.Dim("batch", min=least, max=most)} if least != most else None
        shapes = ([None] * len(state), [rows] * len(examples))
        program = torch.export.export(graph, (state, examples), dynamic_shapes=shapes)
    torch._inductor.aoti_compile_and_package(
        program, package_path=os.fspath(path), inductor_configs=inductor_configs
    )

    # Tied weights have several keys, and a buffer that is not persistent has none.
    places = {id(x): index for index, x in enumerate(named.values())}
    keys = model.state_dict(keep_vars=True)
    contents = {
        "state": tuple(x.cpu() for x in state),
        "trained": len(trained),
        "keys": {key: places[id(x)] for key, x in keys.items() if id(x) in places},
        "empty_batch": tuple(x[:0].cpu().clone() for x in examples),
        "least_rows": least,
        "most_rows": most,
    }
    _finish_package(Path(path), contents)


def _check_arguments(model: nn.Module, batch: Sequence[Tensor], path: object) -> None:
    if isinstance(batch, Tensor) or not batch or not all(isinstance(x, Tensor) for x in batch):
        got = [type(x).__name__ for x in batch] if isinstance(batch, tuple | list) else type(batch)
        raise TypeError(f"compile_step: expected batch to be a tuple of tensors, but got {got}")
    if any(x.dim() == 0 or len(x) != len(batch[0]) for x in batch):
        raise ValueError(
            "compile_step: expected the tensors of batch to share their first dimension, but got "
            f"shapes {[list(x.shape) for x in batch]}"
        )
    if not any(x.requires_grad for x in model.parameters()):
        raise ValueError(
            "compile_step: expected model to have a parameter to train, but it has none"
        )
    if not str(path).endswith(".pt2"):
        raise ValueError(f"compile_step: expected path to end in .pt2, but got '{path}'")


def _functional_step(model: nn.Module, names: list[str], trained: int) -> _Step:
    """Maps the state and a batch to the loss, the gradients and the new buffers."""
    buffers = [name for name, _ in model.named_buffers()]

    def step(state: list[Tensor], batch: list[Tensor]) -> list[Tensor]:
        tensors = dict(zip(names, state, strict=True))
        # The forward may write to a buffer, and the graph must leave its inputs as they are.
        tensors |= {name: tensors[name].clone() for name in buffers}
        parameters = [x.requires_grad_() for x in state[:trained]]
        with torch.enable_grad():
            loss = torch.func.functional_call(model, tensors, tuple(batch))
        if not isinstance(loss, Tensor) or loss.dim() != 0:
            got = f"shape {list(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
            raise ValueError(f"compile_step: expected model to return a scalar, but got {got}")
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        return [x.detach() for x in (loss, *gradients, *(tensors[name] for name in buffers))]

    return step


def _trace(
    step: _Step, state: list[Tensor], batch: list[Tensor]
) -> tuple[nn.Module, int, int | None]:
    """Returns the step's graph, and the least and most rows for which it is right."""
    # torch.export cannot follow autograd, so make_fx first writes the backward out as operators.
    shape_env = ShapeEnv()
    mode = FakeTensorMode(shape_env=shape_env, allow_non_fake_inputs=True)
    fake_state = [mode.from_tensor(x, static_shapes=True) for x in state]
    rows = mode.from_tensor(torch.empty(len(batch[0])), static_shapes=False).size(0)
    with mode:
        fake_batch = [
            torch.empty(rows, *x.shape[1:], dtype=x.dtype, device=x.device) for x in batch
        ]
    graph = make_fx(step, tracing_mode="symbolic")(fake_state, fake_batch)

    # The graph holds only the branches that the example took.
    if isinstance(rows, torch.SymInt) and not shape_env.get_nontrivial_guards():
        bounds = shape_env.bound_sympy(rows.node.expr)
        if bounds.lower != bounds.upper:
            return graph, int(bounds.lower), int(bounds.upper) if bounds.upper.is_Integer else None
    warnings.warn(
        f"compile_step: the step is right only for the example's batch size, {len(batch[0])}, so "
        "the package will take no other. If the model calls len(x), write x.shape[0] instead",
        stacklevel=3,
    )
    return graph, len(batch[0]), len(batch[0])


def _finish_package(path: Path, contents: dict[str, object]) -> None:
    """Adds what the C++ side needs, and ends the file with the SHA-1 of all that comes before."""
    pickled = io.BytesIO()
    torch.save(contents, pickled)
    versions = f"torch {minor_version(torch.__version__)} and lossops {build_info.version}"
    with zipfile.ZipFile(path, "a") as archive:
        folder = archive.namelist()[0].split("/")[0]
        archive.writestr(f"{folder}/lossops/versions", versions)
        archive.writestr(f"{folder}/lossops/step", pickled.getbuffer())
        # torch's reader skips zip's own checksums, and would load damaged machine code.
        archive.comment = bytes(_CHECKSUM_LENGTH)
    body = path.read_bytes()[:-_CHECKSUM_LENGTH]
    path.write_bytes(body + hashlib.sha1(body).hexdigest().encode())
