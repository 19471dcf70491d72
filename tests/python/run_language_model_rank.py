"""One rank of a language model that is spread over two processes: see test_fuse_lm_head.py."""

from functools import partial

import pytest
import torch
from harness.processes import be_a_rank
from tiny_models import batch, stock_and_fused
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module
from transformers.distributed.tensor_parallel import ALL_PARALLEL_STYLES

RANKS = 2
CAST = MixedPrecisionPolicy(param_dtype=torch.float64, output_dtype=torch.float64)


def fsdp(model, mesh, group=(), frozen="", **options):
    if frozen:
        model.get_submodule(frozen).requires_grad_(False)
    shard = partial(fully_shard, mesh=mesh, **{"reshard_after_forward": True} | options)
    shard(model.model.layers[0])
    if group:
        shard([model.get_submodule(name) for name in group])
    return shard(model)


def torch_tensor_parallel(model, mesh):
    return parallelize_module(model, mesh, {"lm_head": ColwiseParallel(output_layouts=Replicate())})


def transformers_tensor_parallel(model, mesh):
    style = ALL_PARALLEL_STYLES["colwise_gather_output"]
    for name in ("weight", "bias"):
        style.shard_param(model.lm_head, name, mesh)
    style.install_forward(model.lm_head, mesh)
    return model


DATA_PARALLEL = {
    "DDP": lambda model, mesh: torch.nn.parallel.DistributedDataParallel(model),
    "head in the root": fsdp,
    "head alone": partial(fsdp, group=["lm_head"]),
    "head alone, frozen body": partial(fsdp, group=["lm_head"], frozen="model"),
    "head and norm": partial(fsdp, group=["model.final_layernorm", "lm_head"]),
    "head kept": partial(fsdp, group=["lm_head"], reshard_after_forward=False),
    "head cast": partial(fsdp, group=["lm_head"], mp_policy=CAST),
}
TENSOR_PARALLEL = {"torch": torch_tensor_parallel, "transformers": transformers_tensor_parallel}


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def accumulate(model, seed):
    for inputs in (batch(seed=seed), batch(seed=seed + 2)):
        loss = model(**inputs).loss
        loss.backward()
    return loss.detach(), [whole(x.grad) for x in model.parameters() if x.requires_grad]


def work(rank):
    mesh = init_device_mesh("cpu", (RANKS,))
    results = {}
    for name, spread in DATA_PARALLEL.items():
        results[name] = [accumulate(spread(x, mesh), rank) for x in stock_and_fused("phi")]
    for name, spread in TENSOR_PARALLEL.items():
        models = stock_and_fused("phi", vocab_size=68)
        results[name] = [accumulate(spread(x, mesh), 0) for x in models]
    model = stock_and_fused()[1]
    model.lm_head.weight = torch.nn.Parameter(
        distribute_tensor(model.lm_head.weight, mesh, [Shard(0)])
    )
    with pytest.raises(ValueError, match="sharded head that nothing gathers"):
        model(**batch())
    model = parallelize_module(
        stock_and_fused(vocab_size=68)[1], mesh, {"lm_head": ColwiseParallel()}
    )
    with pytest.raises(ValueError, match="one rank's shard"):
        model(**batch())
    return results


if __name__ == "__main__":
    be_a_rank(RANKS, work)
