"""info_nce_loss on batches large enough for the tuned path, by every path."""

import math
from functools import partial

import pytest
import torch
from harness import calls
from harness.accuracy import assert_same_bits
from harness.graphs import capture
from harness.heads import assert_close_in_norm, names_of_events, on_a_gpu, one_chunk_and_several
from harness.memory import gradient_bytes, usage
from table import BY_NAME
from table._head import memory_bound
from table.info_nce_loss import VECTORS, pairs

LOSS = BY_NAME["info_nce_loss"]

both_ways = pytest.mark.parametrize("symmetric", [False, True], ids=["one_way", "symmetric"])


def batch(device, rows=700, width=64, dtype=torch.bfloat16, **options):
    """In half types the unit vectors are exact, so that no rounding of one is in doubt."""
    call = pairs(rows, width, **options)
    if dtype.itemsize == 2 and math.log2(width) % 2 == 0:
        call |= {x: call[x].sign() * (torch.rand(len(call[x]), 1) + 0.5) for x in VECTORS}
    return calls.move(calls.cast(call, dtype, VECTORS), device)


def check(call, wanted=None):
    """Compares the loss and its gradients with float64, and returns them."""
    wanted = LOSS.with_gradients(call) if wanted is None else wanted
    exact = LOSS.exact(call)
    upstream = calls.random_upstream([LOSS.reference(**exact).float()])
    (expected,), derivatives = calls.step(LOSS.reference, exact, wanted, upstream)
    (loss,), gradients = calls.step(LOSS, call, wanted, upstream)
    tolerance = {"rtol": 0, "atol": 1e-3} if loss.dim() else {"rtol": 5e-5, "atol": 0}
    torch.testing.assert_close(loss.double(), expected, **tolerance)
    for name, gradient in gradients.items():
        # The scale's gradient never passes through half.
        share = 5e-3 if call["query"].itemsize == 2 and name != "scale" else 5e-5
        assert (gradient.dtype, gradient.shape) == (call[name].dtype, call[name].shape)
        assert_close_in_norm(gradient, derivatives[name], share, f"the gradient of {name}")
    return loss, gradients


@on_a_gpu
@both_ways
def test_the_path_that_is_reported_is_the_one_that_runs(path, symmetric):
    step = partial(calls.usual_step, LOSS, batch(path, ids=300, symmetric=symmetric))
    kernels = " ".join(names_of_events(step, torch.profiler.ProfilerActivity.CUDA))
    assert ("ExpEpilogue" in kernels) == torch.ops.lossops._has_tuned_linear_path()
    assert ("logit_rows" in kernels) != torch.ops.lossops._has_tuned_linear_path()


@both_ways
@one_chunk_and_several
@pytest.mark.parametrize("reduction", calls.REDUCTIONS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scale": torch.tensor(14.0)},
        {"scale": torch.tensor([-3.0]), "ids": 5},
        {"scale": torch.tensor(0.0)},
        {"extra": 333},
        {"ids": 300},
        {"normalize": False, "temperature": 4.0},
        {"normalize": False, "scale": torch.tensor(0.1), "extra": 1, "ids": 300},
    ],
    ids="-".join,
)
def test_each_option_keeps_the_promised_accuracy(path, options, reduction, chunk_size, symmetric):
    check(batch(path, reduction=reduction, chunk_size=chunk_size, symmetric=symmetric, **options))


@both_ways
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("rows, extra", [(256, 0), (257, 128), (385, 0), (1_100, 2_001)])
def test_partial_tiles_and_odd_sizes(path, rows, extra, dtype, symmetric):
    options = {"extra": extra, "ids": rows, "scale": torch.tensor(9.0), "symmetric": symmetric}
    for chunk_size in (None, 256, 300):
        check(batch(path, rows, 16, dtype, chunk_size=chunk_size, **options))


@both_ways
@one_chunk_and_several
@pytest.mark.parametrize("wanted", [[], ["query"], ["keys"], ["scale"], ["keys", "scale"]], ids=str)
def test_any_of_the_gradients_may_be_wanted(path, wanted, chunk_size, symmetric):
    options = {"chunk_size": chunk_size, "symmetric": symmetric, "scale": torch.tensor(10.0)}
    for reduction in ("mean", "none"):
        check(batch(path, extra=500, reduction=reduction, **options), wanted)


@both_ways
@one_chunk_and_several
def test_a_scale_of_100_with_wrong_pairs(path, chunk_size, symmetric):
    call = batch(path, scale=torch.tensor(100.0), chunk_size=chunk_size, symmetric=symmetric)
    # Each of these is 200 below a negative: in its row, and in its column in another chunk.
    call["query"][:10] = call["keys"][600:610]
    call["keys"][:10] = -call["query"][:10]
    call["query"][600:610] = -call["keys"][600:610]
    assert check(call | {"reduction": "none"})[0][:10].min() > 199
    check(call)


@one_chunk_and_several
def test_positives_may_lie_near_each_other_or_far_apart(path, chunk_size):
    """The tuned path treats the two kinds of tile differently."""
    call = batch(path, scale=torch.tensor(100.0), chunk_size=chunk_size, symmetric=True, extra=90)
    flips = torch.where(
        torch.arange(700) < 400, torch.randint(17, 23, (700,)), torch.randint(64, (700,))
    )
    is_flipped = (torch.rand(700, 64).argsort(1) < flips[:, None]).to(path)
    call["query"] = call["keys"][:700].where(~is_flipped, -call["keys"][:700])
    for reduction in ("mean", "none"):
        check(call | {"reduction": reduction})


@both_ways
def test_a_confident_pair_keeps_its_small_loss_and_gradient(path, symmetric):
    call = batch(path, scale=torch.tensor(60.0), reduction="none", symmetric=symmetric)
    call["query"] = call["keys"].clone()
    expected = LOSS.reference(**LOSS.exact(call))
    assert 0 < expected.min() < expected.max() < 1e-7
    torch.testing.assert_close(check(call)[0].double(), expected, rtol=5e-5, atol=0)


@both_ways
def test_a_large_common_offset_does_not_swallow_the_loss(path, symmetric):
    call = batch(path, 300, normalize=False, temperature=3.0, symmetric=symmetric)
    call["query"].zero_()[:, 0] = call["keys"].zero_()[:, 0] = 4096
    assert check(call, [])[0].item() == pytest.approx(math.log(300))
    upstream = [torch.arange(300.0, device=path)]
    found, expected = (
        calls.step(function, x | {"reduction": "none"}, ["keys"], upstream)[1]["keys"]
        for function, x in [(LOSS, call), (LOSS.reference, LOSS.exact(call))]
    )
    assert_close_in_norm(found, expected, 1e-2, "the gradient, which cancels by half,")


@both_ways
@one_chunk_and_several
def test_equal_keys_cannot_be_told_apart(path, chunk_size, symmetric):
    call = batch(path, scale=torch.tensor(20.0), chunk_size=chunk_size, symmetric=symmetric)
    call["keys"][:] = call["keys"][0].clone()
    check(call, ["keys"])
    if not symmetric:
        (loss,), gradients = calls.step(LOSS, call, ["scale"])
        assert loss.item() == pytest.approx(math.log(700)) and abs(gradients["scale"]) < 1e-6


@both_ways
@one_chunk_and_several
def test_with_one_id_there_are_no_negatives(path, chunk_size, symmetric):
    options = {"scale": torch.tensor(20.0), "chunk_size": chunk_size, "symmetric": symmetric}
    (loss,), gradients = calls.step(LOSS, batch(path, ids=1, **options), [*VECTORS, "scale"])
    assert loss == 0 and not any(gradient.any() for gradient in gradients.values())


@both_ways
def test_ids_are_compared_in_all_64_bits(path, symmetric):
    call = batch(path, ids=50, symmetric=symmetric)
    hashed = call | {"key_ids": (call["key_ids"] - 25) << 40}
    assert_same_bits(calls.usual_step(LOSS, hashed), calls.usual_step(LOSS, call))


def test_masking_duplicates_leaves_the_positive(device):
    query = torch.tensor([[1, 0], [0.6, 0.8], [0, 1], [-0.8, 0.6]], device=device)
    keys = torch.tensor([[0.8, 0.6], [0, 1], [0.6, 0.8], [0.8, 0.6]], device=device)
    ids = torch.tensor([7, 8, 9, 7], device=device)
    loss = LOSS(query=query, keys=keys, temperature=0.2, key_ids=ids, chunk_size=2)
    assert loss.item() == pytest.approx(2.09524499)


@both_ways
@pytest.mark.parametrize("name", VECTORS)
def test_a_zero_vector_stays_zero_with_the_gradient_of_f_normalize(path, name, symmetric):
    call = batch(path, symmetric=symmetric)
    call[name][5] = 0
    check(call)
    # That gradient is so large that it hides the others in the norm.
    found, expected = (
        calls.step(function, x, [name])[1][name][6:]
        for function, x in [(LOSS, call), (LOSS.reference, LOSS.exact(call))]
    )
    assert_close_in_norm(found, expected, 5e-3, name)


@both_ways
def test_nan_shows(path, symmetric):
    call = batch(path, reduction="none", symmetric=symmetric)
    call["query"][3, 5] = torch.nan
    (losses,), gradients = calls.usual_step(LOSS, call)
    assert losses.isnan().sum() == (700 if symmetric else 1)
    assert gradients["query"][3].isnan().all() and gradients["keys"].isnan().any()


@both_ways
@one_chunk_and_several
@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_rounds_the_operands_and_not_the_keys_gradient(path, half, chunk_size, symmetric):
    options = {"scale": torch.tensor(20.0), "chunk_size": chunk_size, "symmetric": symmetric}
    call = calls.cast(batch(path, **options), torch.float32)
    with torch.autocast(path, half):
        outputs, gradients = calls.step(LOSS, call, LOSS.with_gradients(call))
    assert {x.dtype for x in gradients.values()} == {torch.float32}
    assert (gradients["keys"] != gradients["keys"].to(half)).float().mean() > 0.9
    rounded = calls.cast(call, half, ["query"])
    check(rounded)
    expected = calls.step(LOSS, rounded, LOSS.with_gradients(call))
    assert_same_bits((outputs, gradients), (expected[0], calls.cast(expected[1], torch.float32)))


@both_ways
@one_chunk_and_several
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_loss_scaling_saves_float16_gradients(device, reduction, chunk_size, symmetric):
    options = {"reduction": reduction, "chunk_size": chunk_size, "symmetric": symmetric}
    call = batch(device, dtype=torch.float16, scale=torch.tensor(20.0), **options)

    def step(function, call, factor):
        wanted = LOSS.with_gradients(call)
        return calls.step(lambda **call: factor * function(**call).mean(), call, wanted)[1]

    assert not step(LOSS, call, 2.0**-20)["query"].any()
    expected = step(LOSS.reference, LOSS.exact(call), 2.0**16)
    for name, gradient in step(LOSS, call, 2.0**16).items():
        assert_close_in_norm(gradient, expected[name], 5e-3, name)


@pytest.mark.parametrize(
    "options, wanted, one_chunk, several",
    [
        ({}, VECTORS, 3, 3),
        ({}, ["query", "scale"], 2, 2),
        ({}, ["scale"], 1, 1),
        ({"reduction": "none"}, VECTORS, 3, 4),
        ({"symmetric": True}, [*VECTORS, "scale"], 3, 4),
        ({"symmetric": True, "reduction": "none"}, VECTORS, 4, 4),
        ({"symmetric": True}, [], 1, 1),
    ],
    ids=str,
)
def test_a_step_takes_only_the_products_that_it_needs(device, options, wanted, one_chunk, several):
    for chunk_size, chunks, expected in [(None, 1, one_chunk), (4, 2, several)]:
        call = pairs(8, 5, chunk_size=chunk_size, scale=torch.tensor(2.0), **options)
        step = partial(calls.step, LOSS, calls.move(call, device), wanted)
        names = names_of_events(step, torch.profiler.ProfilerActivity.CPU)
        assert names.count("aten::mm") + names.count("aten::addmm") == chunks * expected


@both_ways
def test_no_more_than_a_chunk_of_similarities_exists(path, symmetric):
    rows, width, chunk_size = 4096, 8, 256
    call = batch(path, rows, width, chunk_size=chunk_size, symmetric=symmetric)
    peak = usage(partial(calls.usual_step, LOSS, call), path).peak
    assert peak <= 12 * chunk_size * rows + 32 * rows * width + 128 * rows


@on_a_gpu
@pytest.mark.huge
@pytest.mark.parametrize("rows, extra", [(32_768, 0), (2_000, 500_000)])
def test_a_large_step_stays_within_the_memory_bound(path, rows, extra):
    times = 1 if torch.ops.lossops._has_tuned_linear_path() else 2
    with torch.device(path):
        call = batch(path, rows, 768, extra=extra, ids=rows, scale=torch.tensor(20.0))
    for symmetric in (False, True):
        step = partial(calls.step, LOSS, call | {"symmetric": symmetric}, [*VECTORS, "scale"])
        peak = usage(step, path).peak - gradient_bytes(LOSS, call)
        assert peak <= times * memory_bound(rows, 768, rows + extra)


@on_a_gpu
@both_ways
@pytest.mark.huge
def test_a_chunk_may_have_more_than_two_to_the_31_similarities(path, symmetric):
    """Every copy of a pair has its id, so each negative merely counts `copies` times."""
    call, copies = batch(path, 300, symmetric=symmetric, reduction="none"), 157
    small = LOSS.exact(call) | {"symmetric": False}
    sides = [small, small | {"query": small["keys"], "keys": small["query"]}][: 1 + symmetric]
    expected = sum((copies * LOSS.reference(**x).expm1()).log1p() for x in sides) / len(sides)
    call = calls.transform(
        call | {"key_ids": torch.arange(300, device=path)}, lambda x: torch.cat([x] * copies)
    )
    assert len(call["query"]) ** 2 > 2**31
    (losses,), whole = calls.usual_step(LOSS, call | {"chunk_size": len(call["query"])})
    torch.testing.assert_close(losses.double(), expected.repeat(copies), rtol=0, atol=1e-3)
    for name, gradient in calls.usual_step(LOSS, call)[1].items():
        assert_close_in_norm(whole[name][-300:], gradient[:300].double(), 5e-3, name)


@on_a_gpu
@both_ways
@one_chunk_and_several
def test_a_captured_step_follows_its_scale(path, chunk_size, symmetric):
    call = batch(path, scale=torch.tensor(10.0), chunk_size=chunk_size, symmetric=symmetric)
    step = partial(calls.step, LOSS, call, [*VECTORS, "scale"])
    step()
    graph, replayed = capture(step)
    for factor in (1, -10, -0.3):
        call["scale"] *= factor
        graph.replay()
        assert_same_bits(replayed, step())
