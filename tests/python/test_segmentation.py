"""What is particular to the segmentation operators, and their agreement with MONAI."""

import math

import pytest
import torch
import torch.nn.functional as F
from harness import calls, layouts, pages, processes
from harness.accuracy import assert_same_bits, check
from harness.memory import gradient_bytes, usage
from run_segmentation_rank import RANKS, joined_batch, train
from table import BY_NAME
from table._segmentation import MOST_CLASSES, images

import lossops

SUMS, DICE = BY_NAME["segmentation_sums"], BY_NAME["dice_cross_entropy"]

both_operators = pytest.mark.parametrize("op", [SUMS, DICE], ids=str)
both_layouts = pytest.mark.parametrize("layout", [layouts.contiguous, layouts.channels_last])


@both_operators
@both_layouts
@pytest.mark.parametrize("positions", [(2_500,), (37, 41), (8, 16, 24)], ids=str)
def test_one_two_and_three_spatial_dimensions(op, device, layout, positions):
    for classes in (2, 14, 16, 118, 300):
        call = images((2, classes, *positions), ignored=-100, weighted=True)
        for dtype in (torch.float32, torch.bfloat16):
            check(op, calls.move(calls.place(calls.cast(call, dtype), layout, ["input"]), device))


@both_operators
def test_a_crop_of_a_volume(op, device):
    call = calls.move(images((2, 5, 6, 9, 1_100), channel=True), device)
    check(op, calls.transform(call, lambda x: x[:, :, 1:-1, 2:, 8:-3]))


@both_operators
def test_more_classes_than_the_kernels_take(op, device):
    check(op, calls.move(images((2, MOST_CLASSES + 1, 3)), device))


@pytest.mark.parametrize("smooth", [0.0, 1e-5, 1.0])
def test_a_class_that_is_absent(device, smooth):
    call = calls.move(images((2, 4, 50), smooth=smooth), device)
    call["target"].clamp_(max=2)
    check(DICE, call)
    call["input"][:, 3] = -math.inf
    without = DICE(**call | {"input": call["input"][:, :3]})
    torch.testing.assert_close(DICE(**call), (0.75 * without[0], without[1]))


@both_operators
def test_an_image_or_the_whole_batch_may_be_ignored(op, device):
    call = calls.move(images((2, 3, 700)), device)
    call["target"][0] = -100
    check(op, call)
    call["target"][1] = -100
    outputs, gradients = calls.usual_step(op, call)
    assert not any(x.any() for x in (*outputs, gradients["input"]))


@both_operators
@both_layouts
@pytest.mark.parametrize("poison", [math.nan, math.inf, -math.inf, 1e30])
def test_an_ignored_position_affects_nothing_whatever_it_holds(op, device, layout, poison):
    call = calls.move(images((2, 5, 30, 40), ignored=255, channel=True), device)
    poisoned = call | {"input": call["input"].masked_fill(call["target"] == 255, poison)}
    assert_same_bits(*(calls.usual_step(op, calls.place(x, layout)) for x in (poisoned, call)))


@both_operators
def test_nan_in_a_position_that_counts_shows(op, device):
    for offset in (0, 1):
        call = calls.move(images((2, 5, 300)), device)
        call["input"][1, (call["target"][1, 7] + offset) % 5, 7] = math.nan
        assert all(x.isnan().any() for x in calls.floating(op(**call)))


@both_operators
def test_logits_far_from_zero_and_from_each_other(op, device):
    call = calls.move(images((2, 7, 600)), device)
    check(op, call | {"input": call["input"] + 30_000})
    check(op, call | {"input": call["input"] * 100})


def test_confident_positions_keep_their_small_loss_and_gradient(device):
    call = calls.move(images((2, 7, 600)), device)
    call["input"].scatter_(1, call["target"][:, None], 40)

    def entropy_of(function):
        return lambda **call: function(**call)[1]

    assert 0 < DICE(**call)[1] < 1e-12
    found, expected = (
        calls.step(entropy_of(function), x, ["input"])
        for function, x in [(DICE, call), (DICE.reference, DICE.exact(call))]
    )
    torch.testing.assert_close(found, expected, check_dtype=False, rtol=1e-5, atol=0)


@pytest.mark.parametrize("used", [0, 1, 3])
def test_any_one_result_may_be_differentiated(device, used):
    call = calls.move(images((2, 4, 300), weighted=True), device)
    found, expected = (
        calls.step(lambda f=function, **call: f(**call)[used].square(), x, ["input"])
        for function, x in [(SUMS, call), (SUMS.reference, SUMS.exact(call))]
    )
    torch.testing.assert_close(found, expected, check_dtype=False, rtol=1e-4, atol=1e-4)


@both_operators
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, *calls.FLOATS], ids=str)
def test_labels_may_be_small_integers_or_whole_floats(op, device, dtype):
    call = calls.move(images((2, 19, 1_500), ignored=255, channel=True), device)
    converted = call | {"target": call["target"].to(dtype)}
    assert_same_bits(calls.usual_step(op, converted), calls.usual_step(op, call))


@both_operators
@pytest.mark.parametrize("label", [0.5, math.nan, math.inf, -1e30])
def test_a_label_that_is_not_whole_is_refused(op, label):
    call = images((2, 3, 40), torch.float32)
    call["target"][1, 39] = label
    with pytest.raises(ValueError, match=f"lossops::{op}: expected target to hold whole numbers"):
        op(**call)


@both_operators
def test_a_label_that_is_not_whole_is_refused_on_the_slow_path(op):
    call = images((2, MOST_CLASSES + 1, 3), torch.float32)
    check(op, call)
    call["target"][1, 2] = 0.5
    with pytest.raises(RuntimeError, match=f"lossops::{op}: expected target to hold whole numbers"):
        op(**call)
    with pytest.raises(RuntimeError, match="out of bounds"):
        torch.vmap(lambda x, y: op(input=x, target=y))(call["input"][None], call["target"][None])


def test_a_large_upstream_gradient_beside_a_wrong_position(device):
    call = {"input": torch.tensor([[[0.0, 1.0], [68.0, 0.0]]]), "target": torch.tensor([[0, 0]])}
    upstream = [torch.full((1, 2), 1e15, device=device).cumsum(1)]
    found, expected = (
        calls.step(lambda f=f, **call: f(**call)[1], calls.move(call, device), ["input"], upstream)
        for f in (SUMS, SUMS.reference)
    )
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e9)


@pytest.mark.cuda
def test_a_label_that_is_not_whole_stops_a_kernel():
    code = (
        "import torch, lossops; torch.set_default_device('cuda');"
        "lossops.dice_cross_entropy(torch.ones(1, 2, 3), torch.full((1, 3), 0.5));"
        "torch.cuda.synchronize()"
    )
    result = processes.python("-c", code, check=False)
    assert result.returncode != 0
    assert (
        "dice_cross_entropy: expected target to hold whole numbers, but got 0.5" in result.stdout
    ), result.stdout


def test_more_than_two_to_the_24_positions_of_one_class(device):
    count = 2**24 + 2**20 + 1
    logits = torch.tensor([[[1.0], [0.0]]], device=device).expand(1, 2, count)
    sums = SUMS(input=logits, target=torch.zeros(1, count, dtype=torch.uint8, device=device))
    p = logits[..., 0].double().softmax(1)
    assert sums[2].tolist() == [[count, 0]]
    expected = (count * p * p.new_tensor([1, 0]), count * p, -p[0, 0].log())
    torch.testing.assert_close(calls.floating(sums), expected, check_dtype=False, rtol=1e-5, atol=0)


@pytest.mark.cuda
@pytest.mark.huge
@both_layouts
def test_more_than_two_to_the_31_logits_in_one_image(layout):
    call = calls.move(calls.cast(images((1, 19, 1, 1_024), smooth=0.0), torch.bfloat16), "cuda")
    repeats = 2**31 // call["input"].numel() + 2
    expected, derivatives = calls.step(DICE.reference, DICE.exact(call), ["input"])
    large = calls.transform(call, lambda x: x.expand(*x.shape[:-2], repeats, -1).contiguous())
    if layout is layouts.channels_last:
        large["input"] = large["input"].contiguous(memory_format=torch.channels_last)
    outputs, gradients = calls.usual_step(DICE, large)
    torch.testing.assert_close(outputs, expected, check_dtype=False, rtol=1e-5, atol=0)
    for extreme in gradients["input"].aminmax(dim=2, keepdim=True):
        torch.testing.assert_close(
            extreme.double() * repeats, derivatives["input"], rtol=1e-2, atol=1e-8
        )


@both_layouts
@pytest.mark.parametrize("classes", [2, 118, 1_000])
def test_a_step_takes_its_gradient_and_8_mb(device, layout, classes):
    call = calls.cast(images((2, classes, 2**13 // classes, 1_024)), torch.float16)
    call = calls.move(calls.place(call, layout, ["input"]), device)
    peak = usage(lambda: calls.usual_step(DICE, call), device).peak
    assert peak <= gradient_bytes(DICE, call) + 8 * 10**6


def test_the_module_weighs_its_two_terms():
    call = images((2, 3, 5, 5))
    dice, cross_entropy = lossops.dice_cross_entropy(**call)
    criterion = lossops.DiceCrossEntropyLoss(dice_weight=0.5, cross_entropy_weight=3)
    torch.testing.assert_close(criterion(**call), 0.5 * dice + 3 * cross_entropy)


def assert_same_step(ours, theirs, call):
    """Ours runs in float32, and theirs in float64."""
    found, expected = (
        calls.step(function, x, ["input"])
        for function, x in [(ours, call), (theirs, calls.cast(call, torch.float64))]
    )
    torch.testing.assert_close(found, expected, check_dtype=False, rtol=1e-4, atol=1e-8)


@pytest.fixture
def monai_losses(monkeypatch):
    # MONAI 1.6 decorates classes with this at import, and later releases of torch lack it.
    monkeypatch.setattr(torch.jit, "interface", lambda kind: kind, raising=False)
    import monai.losses

    return monai.losses


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize("include_background", [False, True])
def test_monai_agrees(monai_losses, include_background, batch):
    call = images((3, 4, 6, 7, 8), torch.float32, channel=True)
    call["target"][0].clamp_(max=2)
    shared = {"include_background": include_background, "batch": batch}
    from_logits = {"to_onehot_y": True, "softmax": True}
    theirs = monai_losses.DiceCELoss(**shared, **from_logits, lambda_dice=0.7, lambda_ce=2.0)
    ours = lossops.DiceCrossEntropyLoss(**shared, dice_weight=0.7, cross_entropy_weight=2.0)
    assert_same_step(ours, theirs, call)
    smooth = {"smooth_nr": 0.5, "smooth_dr": 0.5}
    theirs = monai_losses.TverskyLoss(**shared, **from_logits, **smooth, alpha=0.3, beta=0.7)
    options = {"smooth": 1.0, "alpha": 0.3, "beta": 0.7, "cross_entropy_weight": 0}
    assert_same_step(lossops.DiceCrossEntropyLoss(**shared, **options), theirs, call)


def test_the_page_gives_the_loss_of_nnu_net_plus_1():
    def nnu_net(input, target):
        """Its soft Dice score counts against the loss, where ours counts from 1."""
        counts = target != 4
        p, one_hot = input.softmax(1) * counts, target == torch.arange(4).view(4, 1, 1)
        hits, sizes = ((x.sum((0, 2, 3))[1:]) for x in (p * one_hot, p + one_hot))
        score = ((2 * hits + 1e-5) / (sizes + 1e-5)).mean()
        return F.cross_entropy(input, target[:, 0].long(), ignore_index=4) - score

    page = pages.run("segmentation.md", "nnu-net", lossops=lossops, ignore_label=4)
    call = images((3, 4, 6, 7), torch.int16, channel=True)
    call["target"][:, :, 0] = 4
    assert_same_step(lambda **call: page["criterion"](**call) - 1, nnu_net, call)


def test_the_first_example_reaches_the_model():
    model, call = torch.nn.Conv3d(1, 3, 1), images((2, 3, 4, 4, 4), torch.float32, channel=True)
    names = {"model": model, "images": torch.randn(2, 1, 4, 4, 4), "labels": call["target"]}
    pages.run("segmentation.md", "criterion", lossops=lossops, **names)
    assert model.weight.grad.all()


@pytest.mark.slow
def test_two_ranks_train_as_one_process_does_on_the_joined_batch(tmp_path):
    def on_one_process(logits, labels):
        return lossops.dice_cross_entropy(logits, labels, include_background=False, batch=True)

    losses, changes = zip(
        *processes.run_ranks("run_segmentation_rank.py", RANKS, tmp_path), strict=True
    )
    expected_losses, expected_change = train(*joined_batch(), lambda *x: sum(on_one_process(*x)))
    assert expected_change.all()
    torch.testing.assert_close(losses, (expected_losses,) * RANKS)
    torch.testing.assert_close(changes, (expected_change,) * RANKS, rtol=1e-4, atol=1e-6)
