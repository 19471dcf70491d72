"""The linear losses on heads large enough for the tuned path, by every path."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from harness import calls, heads
from harness.accuracy import assert_same_bits
from harness.graphs import capture
from harness.heads import (
    LOG_PROBS,
    LOSS,
    both_operators,
    check,
    language_model,
    names_of_events,
    on_a_gpu,
    one_chunk_and_several,
)
from harness.memory import gradient_bytes, usage
from harness.processes import TESTS
from table._head import head, head_tensors, memory_bound
from torch.utils.checkpoint import checkpoint

import lossops
from lossops import torchscript

EVERY_OUTPUT = (0, 1, 2, 3)


@on_a_gpu
def test_the_path_that_is_reported_is_the_one_that_runs(path):
    step = partial(calls.usual_step, LOSS, language_model(path))
    kernels = " ".join(names_of_events(step, torch.profiler.ProfilerActivity.CUDA))
    assert ("ExpEpilogue" in kernels) == torch.ops.lossops._has_tuned_linear_path()
    assert ("logit_rows" in kernels) != torch.ops.lossops._has_tuned_linear_path()


@one_chunk_and_several
@pytest.mark.parametrize("reduction", calls.REDUCTIONS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"epsilon": 1.0},
        {"z_loss": 0.01},
        {"bias": True},
        {"weight": torch.linspace(0, 2, 1_001)},
        {"label_smoothing": 0.1},
        {"label_smoothing": 0.3, "ignored": -100, "bias": True, "epsilon": 1.0, "logit_scale": 0.5},
        {"label_smoothing": 0.3, "weight": torch.linspace(0, 2, 1_001)},
        {"softcap": 8.0},
        {"softcap": 100.0},
        {"softcap": 1e5},
        {"logit_scale": 0.3},
        {"ignored": -100, "bias": True, "epsilon": 2.0, "z_loss": 1e-3, "softcap": 30.0},
    ],
    ids="-".join,
)
def test_each_option_keeps_the_promised_accuracy(path, options, reduction, chunk_size):
    check(LOSS, language_model(path, reduction=reduction, chunk_size=chunk_size, **options))


@one_chunk_and_several
@pytest.mark.parametrize("outputs", [(0,), (1,), (2,), (0, 2), EVERY_OUTPUT], ids=str)
@pytest.mark.parametrize("options", [{}, {"temperature": 0.7, "softcap": 9.0}], ids="-".join)
def test_any_of_the_results_may_be_differentiated(path, options, outputs, chunk_size):
    call = language_model(path, bias=True, ignored=-100, chunk_size=chunk_size, **options)
    for wanted in (None, ["input"]):
        check(LOG_PROBS, call, wanted, outputs)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize(
    "shape", [(256, 256, 8), (257, 385, 72), (513, 5_003, 128), (1_100, 1_536, 33)], ids=str
)
def test_partial_tiles_and_odd_sizes(path, shape, dtype):
    for chunk_size in (None, 256):
        call = language_model(path, *shape, dtype, chunk_size=chunk_size)
        check(LOSS, call)
        check(LOG_PROBS, call, [], EVERY_OUTPUT)


def test_every_column_of_a_tile_may_be_the_label(path):
    call = language_model(path, 3 * 401, 401)
    check(LOG_PROBS, call | {"target": torch.arange(3 * 401, device=path) % 401}, None, (0, 3))


@one_chunk_and_several
@both_operators
def test_a_label_may_be_200_below_the_largest_logit(path, op, chunk_size):
    call = language_model(path, chunk_size=chunk_size)
    call["input"][300:310] *= 10
    logits = call["input"].float() @ call["linear_weight"].float().T
    call["target"][300:310] = logits[300:310].argmin(1)
    assert (logits.amax(1) - logits.amin(1)).max() > 200
    check(op, call, outputs=(0,) if op is LOSS else EVERY_OUTPUT)


def test_a_confident_row_keeps_its_small_loss_and_gradient(path):
    call = language_model(path, bias=True, reduction="none", dtype=torch.bfloat16)
    call["linear_bias"][5], call["target"][:] = 55, 5
    expected = LOSS.reference(**calls.cast(call, torch.float64))
    assert 0 < expected.min() < expected.max() < 1e-8
    (losses,), _ = check(LOSS, call)
    torch.testing.assert_close(losses.double(), expected, rtol=5e-5, atol=0)


def test_a_large_common_offset_does_not_swallow_the_loss(path):
    call = calls.move(calls.cast(head(300, 400), torch.bfloat16), path)
    call["input"].zero_()[:, 0] = call["linear_weight"].zero_()[:, 0] = 4096
    check(LOSS, call | {"logit_scale": 0.3}, ["linear_weight"])


@pytest.mark.parametrize("softcap", [None, 20.0])
def test_a_bias_of_minus_infinity_masks_a_class(path, softcap):
    call = language_model(path, bias=True, softcap=softcap)
    call["linear_bias"][400:] = -torch.inf
    call["target"] %= 400
    shorter = call | {name: call[name][:400] for name in ("linear_weight", "linear_bias")}
    for op in (LOSS, LOG_PROBS):
        (outputs, gradients), (expected, derivatives) = (
            calls.step(op, x, head_tensors(x)) for x in (call, shorter)
        )
        torch.testing.assert_close(outputs, expected, rtol=1e-5, atol=1e-4)
        for name, derivative in derivatives.items():
            heads.assert_close_in_norm(gradients[name][: len(derivative)], derivative, 5e-3, name)
            assert not gradients[name][len(derivative) :].any()


def test_a_masked_label_has_an_infinite_loss_and_a_finite_gradient(path):
    call = language_model(path, bias=True, reduction="none")
    call["linear_bias"] -= 100
    call["linear_bias"][7] = -torch.inf
    call["target"][::2] = 7
    (losses,), gradients = calls.usual_step(LOSS, call)
    assert torch.equal(losses.isposinf(), call["target"] == 7)
    call["linear_bias"][7] = -1e4
    _, expected = calls.step(LOSS.reference, calls.cast(call, torch.float64), LOSS.predictions)
    for name, gradient in gradients.items():
        heads.assert_close_in_norm(gradient, expected[name], 5e-3, name)


@one_chunk_and_several
@both_operators
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_an_ignored_row_affects_nothing_whatever_it_holds(path, op, poison, chunk_size):
    options = {"label_smoothing": 0.1} if op is LOSS else {}
    call = language_model(path, bias=True, ignored=-100, chunk_size=chunk_size, **options)
    poisoned = call["input"].masked_fill((call["target"] < 0).unsqueeze(1), poison)
    step = partial(calls.step, heads.using(op, [0]), wanted=head_tensors(call))
    assert_same_bits(step(call | {"input": poisoned}), step(call))


@on_a_gpu
def test_smoothing_is_accurate_over_many_classes_whose_logits_share_an_offset(path):
    """The loss is then a small difference between the logsumexp and the mean logit."""
    with torch.device(path):
        call = {
            "input": 1 + 0.1 * torch.randn(256, 640),
            "linear_weight": 0.02 * torch.randn(262_144, 640) - 0.1,
            "target": torch.randint(262_144, (256,)),
            "label_smoothing": 0.5,
        }
    call = calls.cast(call, torch.bfloat16)
    logits = call["input"].double() @ call["linear_weight"].double().T
    expected = F.cross_entropy(logits, call["target"], label_smoothing=0.5)
    assert LOSS(**call).item() == pytest.approx(expected.item(), rel=5e-5)


def test_smoothing_takes_one_more_product_in_a_step(path):
    def products(smoothing):
        call = language_model(path, classes=1024, label_smoothing=smoothing)
        step = partial(calls.step, LOSS, call, LOSS.predictions)
        return names_of_events(step, torch.profiler.ProfilerActivity.CPU).count("aten::mm")

    assert products(0.1) == products(0.0) + 1


def test_nan_in_a_row_that_counts_shows(path):
    call = language_model(path, reduction="none")
    call["input"][3, 5] = torch.nan
    (losses,), gradients = calls.usual_step(LOSS, call)
    assert losses.isnan().nonzero().tolist() == [[3]]
    assert not LOG_PROBS(**calls.tensors(call))[3][3]
    assert gradients["input"][3].isnan().all() and gradients["linear_weight"].isnan().any()


def test_a_logit_that_ties_with_the_label_leaves_it_top(path):
    call = language_model(path, classes=512)
    call["linear_weight"][256:] = call["linear_weight"][:256]
    call["target"] = (call["input"].double() @ call["linear_weight"].double().T).argmax(1)
    assert LOG_PROBS(**call)[3].all()


@one_chunk_and_several
def test_the_logit_of_the_label_has_its_gradient(path, chunk_size):
    """The softmax cancels in the sum of these two results."""
    call = language_model(path, chunk_size=chunk_size)
    _, gradients = calls.step(heads.using(LOG_PROBS, (0, 2)), call, ["input"])
    expected = call["linear_weight"][call["target"]]
    heads.assert_close_in_norm(gradients["input"], expected.double(), 5e-3, "input")


@one_chunk_and_several
@both_operators
@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_rounds_the_operands_and_not_the_weight_gradient(path, op, half, chunk_size):
    call = language_model(path, dtype=torch.float32, bias=True, chunk_size=chunk_size)
    step = partial(calls.step, heads.using(op, [0]), wanted=head_tensors(call))
    with torch.autocast(path, half):
        outputs, gradients = step(call)
    expected, derivatives = step(calls.cast(call, half, op.predictions))
    assert_same_bits(outputs, expected)
    for name, gradient in gradients.items():
        assert gradient.dtype == torch.float32
        heads.assert_close_in_norm(gradient, derivatives[name], 5e-3, name)
    assert (gradients["linear_weight"] != gradients["linear_weight"].to(half)).float().mean() > 0.9


@one_chunk_and_several
@both_operators
def test_loss_scaling_saves_float16_gradients(path, op, chunk_size):
    call = language_model(path, dtype=torch.float16, chunk_size=chunk_size)

    def scaled(function, factor):
        return lambda **call: factor * calls.as_tuple(function(**call))[0].mean()

    _, lost = calls.step(scaled(op, 2.0**-20), call, op.predictions)
    assert not lost["input"].any()
    _, gradients = calls.step(scaled(op, 2.0**-20 * 2**22), call, op.predictions)
    _, expected = calls.step(
        scaled(op.reference, 4), calls.cast(call, torch.float64), op.predictions
    )
    for name, gradient in gradients.items():
        heads.assert_close_in_norm(gradient, expected[name], 5e-3, name)


@one_chunk_and_several
@pytest.mark.parametrize(
    "op, outputs, options, upstream",
    [
        (LOSS, [0], {"weight": torch.full([20_000], 1e-5), "reduction": "sum"}, 1e4),
        (LOSS, [0], {"weight": torch.full([20_000], 1e5), "reduction": "none"}, 1e-6),
        (LOSS, [0], {"weight": torch.full([20_000], 1e-5), "z_loss": 0.1}, 0.01),
        (LOG_PROBS, [2], {"logit_scale": 1 / 64}, 1024),
        (LOG_PROBS, [0], {"temperature": 1e-5}, 1e-5),
    ],
)
def test_float16_has_the_range_for_any_option(device, op, outputs, options, upstream, chunk_size):
    call = language_model(device, 300, 20_000, 16, torch.float16, chunk_size=chunk_size, **options)
    call["target"] = call["target"].roll(1)

    def step(function, call):
        chosen = heads.using(function, outputs)
        return calls.step(lambda **call: upstream * chosen(**call)[0], call, op.predictions)[1]

    expected = step(op.reference, calls.cast(call, torch.float64))
    for name, gradient in step(op, call).items():
        heads.assert_close_in_norm(gradient, expected[name], 5e-3, name)


@pytest.mark.parametrize("outputs", [(0,), (0, 1)], ids=str)
def test_the_upstream_gradient_of_an_ignored_row_affects_nothing(device, outputs):
    call = language_model(device, 30, 40, dtype=torch.float16, ignored=-100)
    upstream = [torch.where(call["target"] < 0, 1e9, 1.0)] * len(outputs)
    step = partial(calls.step, heads.using(LOG_PROBS, outputs), call, LOSS.predictions)
    assert_same_bits(step(upstream), step())


def test_transforms_follow_autocast(device):
    call = language_model(device, 30, 40, dtype=torch.float32)
    function, (hidden,) = calls.positional(LOSS, call, ["input"])
    with torch.autocast(device, torch.bfloat16):
        expected = function(hidden)
        found = (
            torch.func.grad_and_value(function)(hidden)[1],
            torch.vmap(function)(hidden[None])[0],
        )
    torch.testing.assert_close(found, (expected, expected))
    assert abs(function(hidden) - expected) > 1e-4


@both_operators
def test_one_exported_program_trains_on_one_chunk_or_several(op):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.head = torch.nn.Linear(8, 5)

        def forward(self, hidden, labels):
            return calls.total(
                op(input=hidden, linear_weight=self.head.weight, target=labels, chunk_size=8)
            )

    model, rows = Model(), {0: torch.export.Dim("rows")}
    batches = [(call["input"], call["target"]) for call in (head(4, 5), head(30, 5))]
    exported = torch.export.export(model, batches[0], dynamic_shapes=(rows, rows)).module()
    for batch in batches:
        found, expected = (torch.autograd.grad(x(*batch), x.head.weight) for x in (exported, model))
        assert_same_bits(found, expected)


@one_chunk_and_several
def test_checkpointing_changes_no_bit(path, chunk_size):
    call = language_model(path, chunk_size=chunk_size)
    checkpointed = partial(checkpoint, LOSS, use_reentrant=False)
    assert_same_bits(calls.step(checkpointed, call, LOSS.predictions), calls.usual_step(LOSS, call))


@pytest.mark.parametrize(
    "op, wanted, compiles, kept, summed",
    [
        (LOSS, LOSS.predictions, False, 3, 3),
        (LOSS, LOSS.predictions, True, 3, 3),
        (LOSS, ["input"], False, 2, 2),
        (LOSS, [], False, 1, 1),
        (LOG_PROBS, LOSS.predictions, False, 3, 4),
        (LOG_PROBS, ["input"], False, 2, 2),
        (LOG_PROBS, ["input"], True, 2, 2),
        (LOG_PROBS, [], False, 1, 1),
    ],
    ids=str,
)
def test_a_step_takes_only_the_products_that_it_needs(device, op, wanted, compiles, kept, summed):
    overload = op.overload

    def first(**call):
        return calls.as_tuple(overload(**call))[0]

    for chunk_size, chunks, expected in [(None, 1, kept), (4, 2, summed)]:
        torch.compiler.reset()
        function = torch.compile(first, backend="aot_eager", fullgraph=True) if compiles else first
        call = calls.move(head(8, 5, chunk_size=chunk_size), device)
        step = partial(calls.step, function, call, wanted)
        step()
        names = names_of_events(step, torch.profiler.ProfilerActivity.CPU)
        assert names.count("aten::mm") + names.count("aten::addmm") == chunks * expected


@both_operators
def test_no_more_than_a_chunk_of_logits_exists(path, op):
    rows, classes, width, chunk_size = 4096, 4096, 8, 256
    call = calls.move(
        calls.cast(head(rows, classes, width, chunk_size=chunk_size), torch.bfloat16), path
    )
    peak = usage(partial(calls.usual_step, op, call), path).peak
    assert peak <= 12 * chunk_size * classes + 16 * (rows + classes) * width + 64 * rows


@on_a_gpu
@pytest.mark.huge
@pytest.mark.parametrize(
    "shape", [(20_000, 50_257, 768), (4_700, 262_144, 640), (8_192, 128_256, 4_096)], ids=str
)
def test_a_large_step_stays_within_the_memory_bound(path, shape):
    rows, classes, width = shape
    with torch.device(path):
        plain = calls.cast(head(*shape), torch.bfloat16)
        smoothed = plain | {"label_smoothing": 0.1, "linear_bias": torch.randn(classes)}
    times = 1 if torch.ops.lossops._has_tuned_linear_path() else 2
    for op, call in [(LOSS, plain), (LOSS, smoothed), (LOG_PROBS, plain)]:
        peak = usage(partial(calls.step, heads.using(op, [0]), call, op.predictions), path).peak
        assert peak - gradient_bytes(op, call) <= times * memory_bound(rows, width, classes)


@on_a_gpu
@pytest.mark.huge
def test_a_chunk_may_have_more_than_two_to_the_31_logits(path):
    call, repeats = language_model(path, 300, 70_001), 103
    expected, derivatives = calls.step(
        LOSS.reference, calls.cast(call, torch.float64), LOSS.predictions
    )
    call = calls.transform(call, lambda x: torch.cat([x] * repeats), ["input", "target"])
    assert len(call["input"]) * len(call["linear_weight"]) > 2**31
    (loss,), gradients = calls.usual_step(LOSS, call | {"chunk_size": len(call["input"])})
    assert loss.item() == pytest.approx(expected[0].item(), rel=5e-5)
    heads.assert_close_in_norm(
        gradients["input"][-300:], derivatives["input"] / repeats, 5e-3, "input"
    )
    heads.assert_close_in_norm(
        gradients["linear_weight"], derivatives["linear_weight"], 5e-3, "weight"
    )


@on_a_gpu
@one_chunk_and_several
def test_a_captured_step_has_the_bits_of_eager_even_if_the_offsets_need_correcting(
    path, chunk_size
):
    call = language_model(path, chunk_size=chunk_size)
    step = partial(calls.usual_step, LOSS, call)
    step()
    graph, replayed = capture(step)
    for factor in (1, -20, -1):
        call["input"] *= factor
        graph.replay()
        assert_same_bits(replayed, step())


@pytest.mark.cuda
def test_float32_follows_the_tf32_setting(monkeypatch):
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs a GPU with TF32")
    call = language_model("cuda", classes=1024, dtype=torch.float32)
    exact = LOG_PROBS(**call)[0]
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    assert 1e-4 < (LOG_PROBS(**call)[0] - exact).abs().max() < 0.1


def test_the_defaults_are_pytorchs(device):
    call = language_model(device, 50, 40, dtype=torch.float64, ignored=-100)
    expected = F.cross_entropy(F.linear(call["input"], call["linear_weight"]), call["target"])
    torch.testing.assert_close(LOSS(**call), expected)


def test_the_results_have_names_in_python_and_in_torchscript():
    call = head(3, 4)
    for function in (lossops.linear_log_probs, torchscript.script(lossops.linear_log_probs)):
        results = function(**call)
        assert results._fields == ("log_prob", "entropy", "logsumexp", "is_top1")
        assert_same_bits(tuple(results), LOG_PROBS(**call))


@pytest.mark.slow
def test_the_hidden_states_of_a_real_model(path):
    """Its logits lie near -57, where rounding one to bfloat16 moves it by up to 0.125."""
    transformers = pytest.importorskip("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    tokens = tokenizer((TESTS.parents[1] / "README.md").read_text(), return_tensors="pt").input_ids[
        0, :513
    ]
    with torch.no_grad():
        hidden = model.transformer(tokens[None, :-1]).last_hidden_state[0]
    call = {"input": hidden, "linear_weight": model.lm_head.weight.detach(), "target": tokens[1:]}
    call = calls.move(calls.cast(call, torch.bfloat16), path)
    check(LOSS, call)
    check(LOG_PROBS, call, [], EVERY_OUTPUT)
