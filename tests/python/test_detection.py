"""The detection operators against plain loops, against each other, and on awkward boxes."""

import itertools
import math
from functools import partial

import pytest
import torch
from harness import calls, layouts
from harness.accuracy import assert_same_bits, check
from harness.graphs import capture
from table import BY_NAME, _maps
from table.gaussian_focal_loss import mostly_zeros
from table.indexed_l1_loss import many_slots
from torch.testing import assert_close

import lossops

BOX_LOSS, INDEXED = BY_NAME["centernet_box_loss"], BY_NAME["indexed_l1_loss"]


def radius(w, h, overlap, rule):
    """From the quadratics a r^2 -+ b r + c, where the table's reference has their closed forms."""
    quadratics = [
        (1, w + h, w * h * (1 - overlap) / (1 + overlap)),
        (4, 2 * (w + h), w * h * (1 - overlap)),
        (4 * overlap, -2 * overlap * (w + h), w * h * (overlap - 1)),
    ]
    roots = [(a, b, math.sqrt(b * b - 4 * a * c)) for a, b, c in quadratics]
    if rule == "original":
        return min((b + root) / 2 for _, b, root in roots)
    return min((b - math.copysign(root, b)) / (2 * a) for a, b, root in roots)


def looped_targets(boxes, labels, classes, height, width, overlap=0.7, least=0, rule="original"):
    heatmap = torch.zeros(len(boxes), classes, height, width, dtype=torch.float64)
    index = torch.full(labels.shape, -1)
    wh, reg = torch.zeros(2, *labels.shape, 2, dtype=torch.float64)
    for image, slot in itertools.product(*map(range, labels.shape)):
        x1, y1, x2, y2 = corners = boxes[image, slot].tolist()
        cx, cy, label = (x1 + x2) / 2, (y1 + y2) / 2, int(labels[image, slot])
        if label < 0 or not all(map(math.isfinite, corners)) or x2 <= x1 or y2 <= y1:
            continue
        if not (0 <= cx < width and 0 <= cy < height):
            continue
        x, y = math.floor(cx), math.floor(cy)
        r = max(least, math.floor(radius(x2 - x1, y2 - y1, overlap, rule)))
        index[image, slot] = y * width + x
        wh[image, slot], reg[image, slot] = torch.tensor([[x2 - x1, y2 - y1], [cx - x, cy - y]])
        for row in range(max(0, y - r), min(height, y + r + 1)):
            for column in range(max(0, x - r), min(width, x + r + 1)):
                value = math.exp(-((column - x) ** 2 + (row - y) ** 2) / (2 * (r / 3 + 1 / 6) ** 2))
                at = (image, label, row, column)
                heatmap[at] = max(value, heatmap[at])
    return heatmap.float(), index, wh.float(), reg.float()


def looped_peaks(heatmap, k, kernel):
    """For each image, a list of (score, label, index)."""
    reach, width, found = kernel // 2, heatmap.shape[3], []
    for image in heatmap:
        peaks = []
        for c, y, x in itertools.product(*map(range, image.shape)):
            around = image[c, max(0, y - reach) : y + reach + 1, max(0, x - reach) : x + reach + 1]
            if not image[c, y, x].isnan() and not (around > image[c, y, x]).any():
                peaks.append((image[c, y, x].item(), c, y * width + x))
        found.append((sorted(peaks, key=lambda peak: -peak[0]) + [(0, -1, -1)] * k)[:k])
    return found


@pytest.mark.parametrize("options", [(), (0.3, 2, "exact")], ids=["original", "exact"])
def test_targets_match_a_loop(device, options):
    for shape, call in [((3, 20, 27), None), ((2, 4, 6), _maps.odd_boxes())]:
        boxes, labels = (call or _maps.random_boxes((2, *shape), 12)).values()
        found = lossops.centernet_targets(boxes.to(device), labels.to(device), *shape, *options)
        expected = looped_targets(boxes, labels, *shape, *options)
        assert_close(found, expected, rtol=1e-5, atol=0, check_device=False)


@pytest.mark.parametrize(
    "side, rule, expected",
    [(24, "exact", 1), (24, "original", 6), (40, "exact", 3), (40, "original", 10)],
)
def test_the_two_radius_rules(device, side, rule, expected):
    box = torch.tensor([[[-0.5, -0.5, 0.5, 0.5]]], device=device) * side + 30
    label = torch.zeros(1, 1, dtype=torch.int64, device=device)
    heatmap = lossops.centernet_targets(box, label, 1, 60, 60, radius_rule=rule)[0]
    assert heatmap.count_nonzero() == (2 * expected + 1) ** 2
    assert (heatmap == 1).nonzero().tolist() == [[0, 0, 30, 30]]


@pytest.mark.parametrize("kernel", [1, 3, 5, 7, 17])
def test_peaks_match_a_loop_on_plateaus_with_nan(device, kernel):
    heatmap = torch.randn(2, 2, 7, 9).round()
    heatmap[0, 1, 3, 4:6] = math.nan
    for k in (5, 200):  # The second is more than there are cells.
        found = lossops.heatmap_peaks(heatmap.to(device), k, kernel)
        rows = [list(zip(*(x[image].tolist() for x in found), strict=True)) for image in range(2)]
        assert rows == looped_peaks(heatmap, k, kernel)


def test_logits_that_saturate_are_still_told_apart(device):
    logits = torch.tensor([[[[30.0, 0, 50, 0, 40]]]], device=device)
    scores, _, index = lossops.heatmap_peaks(logits, 3, from_logits=True)
    assert (scores.tolist(), index.tolist()) == ([[1, 1, 1]], [[2, 4, 0]])


@pytest.mark.parametrize("kernel", [7, 17, 41, 79, 2**62 + 1])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_peaks_of_wide_windows(device, kernel, dtype):
    heatmap = (4 * torch.randn(2, 3, 70, 45)).round().to(device, dtype)
    heatmap[0, 1, 30:33] = math.nan
    expected = _maps.peaks(heatmap.double(), 500, min(kernel, 141))
    for layout in (layouts.contiguous, layouts.channels_last, layouts.every_other):
        found = lossops.heatmap_peaks(layout(heatmap), 500, kernel)
        assert_close(found, expected, rtol=0, atol=0, check_dtype=False)


@pytest.mark.parametrize("kernel", [5, 301, 1201])
def test_windows_that_span_several_blocks_of_columns(device, kernel):
    heatmap = (50 * torch.randn(1, 2, 11, 900)).round()
    found = lossops.heatmap_peaks(heatmap.to(device), 300, kernel)
    expected = _maps.peaks(heatmap.to(device), 300, kernel)
    assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("k", [1025, 20_000, 100_000])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_a_large_k_on_noise_plateaus_and_nan(device, k, dtype):
    noise = torch.randn(5, 128, 130)
    heatmap = torch.stack([noise, noise.round(), 0 * noise, math.nan * noise]).to(device, dtype)
    for kernel in (1, 3, 17):
        found = lossops.heatmap_peaks(heatmap, k, kernel)
        expected = _maps.peaks(heatmap.double(), k, kernel)
        assert_close(found, (expected[0].float(), *expected[1:]), rtol=0, atol=0)


@pytest.mark.parametrize("order", ["rising", "falling", "flat"])
def test_peaks_of_a_large_map_in_any_order(device, order):
    ramp = torch.arange(2 * 20 * 128 * 128.0).view(2, 20, 128, 128)
    heatmap = {"rising": ramp, "falling": -ramp, "flat": 0 * ramp}[order].to(device)
    for layout in (layouts.contiguous, layouts.channels_last):
        check(BY_NAME["heatmap_peaks"], {"heatmap": layout(heatmap), "kernel": 1})


@pytest.mark.parametrize("layout", [layouts.contiguous, layouts.channels_last])
def test_decoding_drawn_targets_gives_the_boxes_back(device, layout):
    cells = torch.stack([torch.randperm(40 * 50)[:30] for _ in range(2)])
    centres = torch.stack([cells % 50, cells // 50], 2) + 0.05 + 0.9 * torch.rand(2, 30, 2)
    sizes = 1 + 30 * torch.rand(2, 30, 2)
    boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], 2).to(device)
    labels = torch.randint(4, (2, 30), device=device)
    heatmap, index, *slots = lossops.centernet_targets(boxes, labels, 4, 40, 50)
    where = index.unsqueeze(1).expand(2, 2, 30)
    maps = [x.new_zeros(2, 2, 2000).scatter(2, where, x.mT).view(2, 2, 40, 50) for x in slots]
    found, scores, classes = lossops.centernet_decode(*map(layout, (heatmap, *maps)), k=31)
    order = (labels * 2000 + index).argsort(1)
    assert (scores == 1).sum(1).tolist() == [30, 30]
    assert_close(found[:, :30], boxes.take_along_dim(order.unsqueeze(2), 1))
    assert_close(classes[:, :30], labels.gather(1, order))


def test_indexed_l1_matches_a_loop(device):
    call = calls.cast(INDEXED.example("cpu", 12, 3, "weight_a_slot"), torch.float64)
    input, index, target, weight = call.values()
    total, gradient, used = 0, torch.zeros_like(input), (index >= 0).sum()
    for image, slot in (index >= 0).nonzero():
        y, x = divmod(int(index[image, slot]), input.shape[3])
        error = input[image, :, y, x] - target[image, slot]
        total += weight[image, slot] * error.abs().sum() / used
        gradient[image, :, y, x] += weight[image, slot] * error.sign() / used
    (loss,), found = calls.usual_step(INDEXED, calls.move(call, device))
    assert_close((loss, found["input"]), (total, gradient), check_device=False)


@pytest.mark.parametrize("layout", [layouts.contiguous, layouts.channels_last])
def test_indexed_l1_of_so_many_slots_that_they_are_sorted(device, layout):
    call = many_slots()
    check(INDEXED, calls.move(calls.place(call, layout), device))


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("layout", [layouts.contiguous, layouts.channels_last])
@pytest.mark.parametrize("channels, slots", [(70, 301), (301, 70), (259, 256)])
def test_indexed_l1_of_shared_cells_in_many_channels(channels, slots, layout, reduction):
    """On the CPU the first shape takes several tiles of slots, and the others of channels."""
    call = {
        "input": layout(torch.randn(3, channels, 11, 13)),
        "index": torch.randint(-1, 11 * 13, (3, slots)).index_fill(1, torch.tensor(5), -1),
        "target": torch.randn(3, slots, channels),
        "weight": torch.rand(3, slots, channels),
    }
    check(INDEXED, call | {"reduction": reduction})


@pytest.mark.cuda
@pytest.mark.parametrize("side", [100, 6600])
def test_sorted_slots_are_captured_and_give_the_cpus_gradient(side):
    """The larger maps have too many ranges to number them in int16."""
    call = many_slots() | {"input": torch.randn(2, 2, side, side).bfloat16()}
    call["index"] = torch.randint(-1, side * side, (2, 9001))
    step = partial(calls.usual_step, INDEXED, calls.move(call, "cuda"))
    step()
    graph, results = capture(step)
    graph.replay()
    assert_close(results, calls.usual_step(INDEXED, call), check_device=False)


@pytest.mark.parametrize("slow_path", [False, True])
def test_nan_in_a_slot_that_does_not_count_changes_nothing(device, slow_path):
    call = INDEXED.example(device, 12, 30, "weight_a_slot")
    wanted = INDEXED.with_gradients(call) if slow_path else ["input"]
    idle = ((call["index"] < 0) | (call["weight"] == 0)).unsqueeze(2)
    spoilt = {
        "target": call["target"].masked_fill(idle, math.nan),
        "weight": call["weight"].masked_fill(call["index"] < 0, math.nan),
    }
    outputs, gradients = calls.step(INDEXED, call, wanted)
    if slow_path:  # A weight of 0 has its error for a gradient, or 0 if that error is NaN.
        gradients["weight"].masked_fill_(idle.squeeze(2), 0)
    assert_close(calls.step(INDEXED, call | spoilt, wanted), (outputs, gradients))


def test_half_gradients_of_slots_in_one_cell_are_rounded_once(device):
    input = torch.zeros(1, 1, 2, 2, dtype=torch.bfloat16, device=device, requires_grad=True)
    index, target = torch.full((1, 1000), 3, device=device), torch.ones(1, 1000, 1, device=device)
    lossops.indexed_l1_loss(input, index, target, reduction="sum").backward()
    assert input.grad.flatten().tolist() == [0, 0, 0, -1000]


def from_drawn_targets(logits, pred_wh, pred_reg, boxes, labels):
    heatmap, index, wh, reg = lossops.centernet_targets(boxes, labels, *logits.shape[1:])
    count = (index >= 0).sum()
    return (
        lossops.gaussian_focal_loss(logits, heatmap, from_logits=True, normalizer=count),
        lossops.indexed_l1_loss(pred_wh, index, wh),
        lossops.indexed_l1_loss(pred_reg, index, reg),
    )


@pytest.mark.parametrize("layout", [layouts.contiguous, layouts.channels_last])
def test_thousands_of_boxes_in_an_image(device, layout):
    shape = (1, 9, 30, 40)
    maps = [layout(torch.randn(1, channels, 30, 40)) for channels in (9, 2, 2)]
    call = dict(zip(BOX_LOSS.predictions, maps, strict=True)) | _maps.random_boxes(shape, 2500)
    check(BOX_LOSS, calls.move(call, device))


@pytest.mark.parametrize("layout", [layouts.contiguous, layouts.channels_last])
@pytest.mark.parametrize("slots", [20, 1000])
def test_the_box_loss_is_the_dense_losses_of_the_drawn_targets(device, layout, slots):
    shape = (2, 12, 64, 96)
    maps = [layout(torch.randn(2, channels, 64, 96)) for channels in (12, 2, 2)]
    call = dict(zip(BOX_LOSS.predictions, maps, strict=True)) | _maps.random_boxes(shape, slots)
    call = calls.move(call, device)
    assert_close(
        calls.usual_step(BOX_LOSS, call),
        calls.step(from_drawn_targets, call, BOX_LOSS.predictions),
        rtol=1e-5,
        atol=1e-7,
    )


def test_with_no_objects_only_the_background_counts(device):
    logits, pairs = torch.zeros(1, 1, 1, 2), torch.full((1, 2, 1, 2), math.nan)
    nothing = {"boxes": torch.full((1, 3, 4), math.nan), "labels": torch.full((1, 3), -1)}
    call = {"logits": logits, "pred_wh": pairs, "pred_reg": pairs} | nothing
    terms, gradients = calls.usual_step(BOX_LOSS, calls.move(call, device))
    assert [term.item() for term in terms] == pytest.approx([0.34657359, 0, 0], rel=1e-6)
    assert gradients["logits"].flatten().tolist() == pytest.approx([0.298286795] * 2, rel=1e-6)
    assert not gradients["pred_wh"].any() and not gradients["pred_reg"].any()


def test_one_term_alone_gives_the_other_predictions_no_gradient(device):
    call = calls.leaves(BOX_LOSS.example(device), BOX_LOSS.predictions)
    BOX_LOSS(**call)[1].backward()
    assert [bool(call[name].grad.any()) for name in BOX_LOSS.predictions] == [False, True, False]


@pytest.mark.parametrize(
    "logits, target, loss, gradient",
    [
        ([40, 40], [1, 0], 40, [0, 1]),
        ([-12], [1], 11.9998587, [-1.00012903]),
        ([0, 0], [0, 0], 0.34657359, [0.298286795] * 2),
    ],
)
def test_the_focal_loss_on_inputs_that_break_a_clamp(device, logits, target, loss, gradient):
    logits, target = (torch.tensor(x, dtype=torch.float32, device=device) for x in (logits, target))
    found = lossops.gaussian_focal_loss(logits.requires_grad_(), target, from_logits=True)
    assert found.item() == pytest.approx(loss, rel=1e-6)
    assert torch.autograd.grad(found, logits)[0].tolist() == pytest.approx(gradient, rel=1e-5)


def test_an_exponent_of_zero_hides_no_nan(device):
    input, target = torch.tensor([[0.3], [math.nan]], device=device)
    assert lossops.gaussian_focal_loss(input, target, alpha=0.0, beta=0.0).isnan()


@pytest.mark.parametrize("eps", [1e-6, 0.0])
def test_certain_half_probabilities_give_a_finite_focal_loss(device, eps):
    certain = torch.tensor([0, 1, 0, 1], dtype=torch.float16, device=device, requires_grad=True)
    loss = lossops.gaussian_focal_loss(certain, certain.new_tensor([0, 0, 1, 1]), eps=eps)
    assert loss.item() == pytest.approx(-math.log(eps or 2**-126), rel=1e-5)
    assert not torch.autograd.grad(loss, certain)[0].isnan().any()


@pytest.mark.parametrize("alpha, gamma", [(0.25, 2.0), (-1.0, 1.5), (0.6, 0.0)])
def test_poly_focal_without_epsilon_is_torchvisions_focal_loss(device, alpha, gamma):
    # The import takes seconds, which each test process would otherwise spend while collecting.
    from torchvision.ops import sigmoid_focal_loss

    def theirs(input, target, epsilon, **options):
        return sigmoid_focal_loss(input, target, **options)

    op, options = BY_NAME["poly_focal_loss"], {"epsilon": 0.0, "alpha": alpha, "gamma": gamma}
    for form, reduction in itertools.product(["hard", "soft"], calls.REDUCTIONS):
        call = op.example(device, 30, 20, form) | options | {"reduction": reduction}
        check(op, call, ["input", "target"], reference=theirs)


@pytest.mark.cuda
@pytest.mark.parametrize("layout", [layouts.contiguous, layouts.offset])
@pytest.mark.parametrize("dtype", calls.FLOATS, ids=str)
@pytest.mark.parametrize("options", [{}, {"from_logits": True}, {"beta": 3.0}], ids=str)
def test_one_pass_over_a_large_heatmap_of_mostly_zeros(layout, dtype, options):
    op = BY_NAME["gaussian_focal_loss"]
    call = calls.place(calls.cast(calls.move(mostly_zeros(**options), "cuda"), dtype), layout)
    check(op, call, hints=True)
    assert_same_bits(*(calls.usual_step(op, call | {"expected_grad": 1.0}) for _ in range(2)))
