"""One rank of test_dtensor.py. Each check compares DTensors with one process on whole tensors."""

import math
import os
from functools import partial

import pytest
import torch
import torch.distributed.tensor as dtensor
from harness import calls, pages
from harness.processes import be_a_rank
from table import BY_NAME, OPERATORS
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.utils._python_dispatch import TorchDispatchMode

import lossops

DEVICE = os.environ.get("DEVICE", "cpu")
#: The last dimension of the mesh splits the classes, and the first the batch.
SHAPE = tuple(map(int, os.environ.get("MESH", "2").split("x")))
#: Each operator's logits or head, and its dimension of classes.
CLASSES = {
    **dict.fromkeys(("cross_entropy", "poly_loss"), ("input", 1)),
    "log_probs": ("input", -1),
    **dict.fromkeys(("linear_cross_entropy", "linear_log_probs"), ("linear_weight", 0)),
}


def distributed(x, placements):
    """This communicates nothing, as every rank has made the same tensor."""
    return DTensor.from_local(x, mesh).redistribute(placements=placements).detach()


def replicated():
    return [Replicate()] * mesh.ndim


def sharded(dim):
    return [Shard(dim), *replicated()[1:]]


def distribute(call, placements):
    return call | {
        name: distributed(x, placements.get(name, replicated()))
        for name, x in calls.tensors(call).items()
    }


def assert_equal(found, whole, share):
    assert isinstance(found, DTensor)
    assert found.shape == whole.shape
    placements = [Replicate() if x.is_partial() else x for x in found.placements]
    size = whole.double().nan_to_num(0, 0, 0).abs().max() if whole.numel() else 0
    torch.testing.assert_close(
        found.redistribute(placements=placements).to_local(),
        distributed(whole, placements).to_local(),
        rtol=share,
        atol=share * float(size) + 1e-12,
        equal_nan=True,
    )


def compare(op, call, placements, wanted=None, function=None):
    function = function or getattr(lossops, op.name)
    wanted = op.with_gradients(call) if wanted is None else wanted
    whole = calls.as_tuple(getattr(lossops, op.name)(**call))
    upstream = calls.random_upstream(whole)
    _, derivatives = calls.step(getattr(lossops, op.name), call, wanted, upstream)
    upstream = [distributed(x, replicated()) for x in upstream]
    outputs, gradients = calls.step(function, distribute(call, placements), wanted, upstream)
    share = 1e-9 if op.differentiable and op.result_dtype(call) == torch.float64 else 1e-4
    try:
        for found, expected in zip(outputs, whole, strict=True):
            assert_equal(found, expected, share)
        for name, gradient in gradients.items():
            assert_equal(gradient, derivatives[name], 1e-2 if gradient.itemsize == 2 else share)
    except AssertionError as error:
        raise AssertionError(f"{error}\n{op}({calls.describe(call)}), {placements}") from None


def class_placements(op, call):
    name, dim = CLASSES[op.name]
    placements = {name: [*replicated()[1:], Shard(dim % call[name].dim())]}
    if mesh.ndim > 1 and call["input"].dim() > 1:
        placements["input"] = [Shard(0), placements.get("input", replicated())[1]]
    return placements


def samples(op):
    """In float64, so that a difference shows any error. The reductions take turns."""
    for index, call in enumerate([*(form(7, 5) for form in op.forms.values()), *op.edge_cases()]):
        reductions = calls.REDUCTIONS if index < len(op.forms) else [calls.REDUCTIONS[index % 3]]
        for reduction in reductions if "reduction" in op.arguments else [None]:
            yield calls.move(calls.cast(op.reduced(call, reduction), torch.float64), DEVICE)


def check_replicated_tensors():
    for op in OPERATORS:
        compare(op, op.example(DEVICE), {})


def check_a_sharded_batch():
    """Seven rows make unequal shards, and the samples have broadcasts and empty ones."""
    for op in OPERATORS:
        if not op.independent_rows:
            continue
        for call in [op.example(DEVICE, 7), *samples(op)]:
            first, x = next(iter(calls.tensors(call).items()))
            is_pointwise = op.name.startswith(("hinge", "margin", "logistic", "binary"))
            if x.dim() > (0 if is_pointwise else 1):
                compare(op, call, {first: sharded(0)})


def check_hints_on_a_sharded_batch():
    for op in filter(lambda op: op.takes_hint, OPERATORS):
        call = op.example(DEVICE, 7) | {"expected_grad": 1.0}
        compare(op, call, dict.fromkeys(op.predictions, sharded(0)), op.predictions)


def check_sharded_positions():
    for name in ("log_probs", "linear_cross_entropy", "linear_log_probs", "distillation_loss"):
        call = BY_NAME[name].example(DEVICE, (2, 5))
        compare(BY_NAME[name], call, {"input": sharded(1)})


def check_sharded_classes():
    for op in map(BY_NAME.get, CLASSES):
        for call in samples(op):
            compare(op, call, class_placements(op, call))
        for form in op.forms:
            call = calls.cast(op.example(DEVICE, 300, 1_001, form), torch.bfloat16)
            compare(op, call, class_placements(op, call), op.fused_gradients(call))


def check_hard_rows_with_sharded_classes():
    """Each row goes alone, so that its error is relative to its own results."""
    rows = [
        ([40.0, 0.0, 1.0, 2.0, -3.0], 0),
        ([0.0, 1.0, 2.0, 0.0, 40.0], 4),
        ([200.0, 199.0, 0.0, 1.0, 0.0], 3),
        ([2.0**24] * 5, 1),
        ([1.0, 2.0, 0.0, -math.inf, -math.inf], 1),
        ([3.0, 0.0, 1.0, 3.0, 0.0], 3),
        ([1.0, 0.0, 1.0, math.nan, math.nan], -100),
    ]
    for logits, label in rows:
        with torch.device(DEVICE):
            plain = {"input": torch.tensor([logits]), "target": torch.tensor([label])}
            head = {"input": torch.ones(1, 1), "linear_weight": torch.zeros(5, 1)}
        head = plain | head | {"linear_bias": plain["input"][0]}
        for op in map(BY_NAME.get, CLASSES):
            call = op.reduced(head if op.has_head else plain, "sum")
            wanted = ["linear_bias" if op.has_head else "input"]
            compare(op, call, class_placements(op, call), wanted)


def check_a_half_head_under_autocast():
    for op in filter(lambda op: op.has_head, OPERATORS):
        call = op.example(DEVICE)
        call = calls.cast(call, torch.bfloat16, op.predictions[1:])
        placements = class_placements(op, call) if op.independent_rows else {}
        function = getattr(lossops, op.name)
        with torch.autocast(DEVICE, torch.bfloat16):
            found = function(**distribute(call, placements))
            expected = function(**call)
        assert_equal(calls.as_tuple(found)[0], calls.as_tuple(expected)[0], 1e-4)


class Traffic(TorchDispatchMode):
    """Counts the numbers that this rank hands to collectives."""

    numbers = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented
        if "c10d" in function.namespace and function.__name__.startswith(("all_", "reduce")):
            self.numbers += args[0].numel()
        return function(*args, **kwargs or {})


def check_that_sharded_classes_exchange_a_few_numbers_a_row():
    rows = 16
    for op in map(BY_NAME.get, CLASSES):
        call = op.example(DEVICE, rows, 1_001)
        with Traffic() as traffic:
            calls.step(
                getattr(lossops, op.name),
                distribute(call, class_placements(op, call)),
                op.predictions,
            )
        assert 0 < traffic.numbers <= 8 * rows, (op.name, traffic.numbers)


def check_plain_labels_and_a_partial_input():
    call = BY_NAME["cross_entropy"].example(DEVICE, 7)
    logits = DTensor.from_local(call["input"] / mesh.size(), mesh, [Partial()] * mesh.ndim)
    for input in (logits, distributed(call["input"], sharded(0))):
        found = lossops.CrossEntropyLoss()(input, call["target"])
        assert_equal(found, lossops.cross_entropy(**call), 1e-5)


def check_the_example():
    call = calls.leaves(BY_NAME["linear_cross_entropy"].example(DEVICE), ["input"])
    names = {
        "hidden_states": call["input"],
        "head_weight": call["linear_weight"],
        "labels": call["target"],
    }
    modules = {"lossops": lossops, "mesh": mesh[mesh.mesh_dim_names[0]]}
    loss = pages.run(
        "distributed.md",
        "sharded-head",
        **{name: getattr(dtensor, name) for name in dtensor.__all__} | modules | names,
    )["loss"]
    (expected,), gradients = calls.step(lossops.linear_cross_entropy, call, ["input"])
    torch.testing.assert_close(
        (loss.to_local(), call["input"].grad), (expected, gradients["input"])
    )


def check_compiled_calls():
    for name in ("cross_entropy", "linear_cross_entropy"):
        op, call = BY_NAME[name], BY_NAME[name].example(DEVICE, 8, 6)
        for placements in ({"input": sharded(0)}, class_placements(op, call)):
            function = torch.compile(getattr(lossops, name), backend="aot_eager")
            compare(op, call, placements, op.predictions, function)


def check_refusals():
    def refused(name, placements, error, words, **changes):
        call = distribute(BY_NAME[name].example(DEVICE), placements) | changes
        with pytest.raises(error, match=f"lossops::.*{name}.*{words}"):
            getattr(lossops, name)(**call)

    refused("batch_triplet_loss", {"embeddings": sharded(0)}, RuntimeError, "gathered")
    refused("info_nce_loss", {"query": sharded(0)}, RuntimeError, "gathered")
    refused("triplet_margin_loss", {"positive": sharded(1)}, RuntimeError, "positive.*dimension 1")
    head, hidden = {"linear_weight": sharded(0)}, torch.ones(6, 8, device=DEVICE)
    refused("linear_cross_entropy", head, TypeError, "input.*FSDP2", input=hidden)
    labels = torch.zeros(5, dtype=torch.int64, device=DEVICE)
    refused("poly_loss", {"input": sharded(0)}, RuntimeError, r"target.*\[6\]", target=labels)
    plain = BY_NAME["cross_entropy"].example(DEVICE, 4, 8)
    logits = distributed(plain["input"], sharded(0)).requires_grad_()
    with pytest.raises(RuntimeError, match=r"lossops::cross_entropy.*create_graph"):
        loss = lossops.cross_entropy(logits, plain["target"])
        torch.autograd.grad(loss, logits, create_graph=True)
    shard = plain["input"].split([5, 3], 1)[mesh.get_local_rank(0)]
    logits = DTensor.from_local(shard, mesh, sharded(1), shape=(4, 8), stride=(8, 1))
    refused("cross_entropy", {}, RuntimeError, "input.*4 classes", **plain | {"input": logits})
    if DEVICE == "cpu":
        call = distribute(BY_NAME["log_probs"].example(), {"input": sharded(1)})
        with pytest.raises(IndexError, match="target"):
            lossops.log_probs(call["input"], torch.full((6,), 5))


CHECKS = {name: check for name, check in globals().items() if name.startswith("check_")}


def gather_through_the_host():
    """Gloo crashes when DTensor gathers or scatters CUDA tensors. Its all-reduce takes them."""
    collectives = torch.ops._c10d_functional
    library = torch.library.Library("_c10d_functional", "IMPL")

    def through_the_host(name, x, *arguments):
        return collectives.wait_tensor(getattr(collectives, name)(x.cpu(), *arguments)).cuda()

    for name in ("all_gather_into_tensor", "reduce_scatter_tensor"):
        library.impl(name, partial(through_the_host, name), "CUDA")
    return library  # The replacement lasts as long as this does.


def run_checks(rank):
    global mesh
    torch.set_num_threads(1)
    if DEVICE == "cuda":
        torch.cuda.set_device(0)
        _replacement = gather_through_the_host()
    mesh = init_device_mesh(
        DEVICE,
        SHAPE,
        mesh_dim_names=("first", "second")[: len(SHAPE)],
        backend_override=dict.fromkeys(range(len(SHAPE)), "gloo"),
    )
    for check in CHECKS.values():
        torch.manual_seed(0)
        check()
    return list(CHECKS)


if __name__ == "__main__":
    be_a_rank(math.prod(SHAPE), run_checks)
