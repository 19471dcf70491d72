"""Small inputs on which loss kernels in wide use have failed, with values worked out in float64."""

import math
from functools import partial

import pytest
import torch
from harness import calls
from harness.accuracy import assert_same_bits, check, gradient_allowance, largest
from table import BY_NAME

INF, NAN = math.inf, math.nan
X = [[1.0, 2.0, 3.0], [1.0, 0.0, -1.0]]
WEIGHT = [1.0, 2.0, 3.0]
# Narrow, warp-wide, block-wide and split rows take different kernels.
WIDTHS = [3, 40, 130, 5000, 100_000]

poly = BY_NAME["poly_loss"]
triplet = BY_NAME["triplet_margin_loss"]
ranking = BY_NAME["margin_ranking_loss"]
hinge = BY_NAME["hinge_embedding_loss"]
centernet = BY_NAME["centernet_loss"]
poly_focal = BY_NAME["poly_focal_loss"]


def run(op, device, *values, upstream=None, **options):
    """Returns the loss, then the gradient of each prediction. Lists stand for tensors."""
    call = dict(zip(op.arguments, values, strict=False)) | options
    call = {k: torch.tensor(v) if isinstance(v, list) else v for k, v in call.items()}
    upstream = upstream and [torch.tensor(upstream, device=device)]
    outputs, gradients = calls.step(op, calls.move(call, device), op.predictions, upstream)
    return outputs[0], *gradients.values()


cross_entropy = partial(run, poly, epsilon=0.0)


def focal(device, prediction, target, dtype=torch.float32, from_logits=True):
    heatmaps = [torch.tensor(x).view(1, 1, 1, -1) for x in (prediction, target)]
    wrong, zero = torch.ones(1, 2, 1, len(target)), torch.zeros(1, 2, 1, len(target))
    maps = [heatmaps[0].to(dtype), heatmaps[1], wrong, zero, wrong, zero, zero[:, 0]]
    loss, gradient, *_ = run(centernet, device, *maps, from_logits=from_logits)
    return loss, gradient.flatten()


def assert_loss(actual, expected):
    expected = torch.tensor(expected).expand(actual.shape)
    torch.testing.assert_close(actual.cpu(), expected, rtol=1e-5, atol=0, equal_nan=True)


def assert_gradient(actual, expected):
    expected = torch.tensor(expected, dtype=torch.float64).expand(actual.shape)
    allowed = gradient_allowance(expected, actual.dtype, torch.float32, largest(expected))
    assert ((actual.cpu() - expected).abs() <= allowed).all(), actual


def assert_result(result, loss, *gradients):
    assert_loss(result[0], loss)
    for actual, expected in zip(result[1:], gradients, strict=False):
        assert_gradient(actual, expected)


class TestSoftmax:
    def test_a_common_offset_does_not_swallow_the_log_sum(self, device):
        assert_result(cross_entropy(device, [[1e8, 1e8]], [1]), 0.693147181, [[0.5, -0.5]])

    @pytest.mark.parametrize("width", WIDTHS)
    @pytest.mark.parametrize("shift", [1e8, -1e8, -300.0])
    @pytest.mark.parametrize("form", poly.forms)
    def test_a_common_offset_is_harmless_in_every_kernel(self, device, form, shift, width):
        call = poly.example(device, 3, width, form)
        check(poly, call | {"input": call["input"] + shift})

    def test_lanes_past_the_end_of_a_row_do_not_count(self, device):
        assert_result(cross_entropy(device, [[-20.0, -21.0, -22.0]], [0]), 0.407605964)

    @pytest.mark.parametrize("width", WIDTHS)
    @pytest.mark.parametrize("place", [0, 0.5, 1])
    @pytest.mark.parametrize("positions", [(), (9,)])
    def test_a_run_of_minus_infinity_leaves_the_sum_finite(self, device, width, place, positions):
        label = int(place * (width - 1))
        logits = torch.full((1, width, *positions), -INF)
        logits[0, label] = 1.5
        labels = torch.full((1, *positions), label)
        assert_result(cross_entropy(device, logits, labels), 0.0, 0.0)
        assert_result(run(poly, device, logits, (logits > 0).float()), 0.0, 0.0)

    @pytest.mark.parametrize("width", WIDTHS)
    @pytest.mark.parametrize("one_hot", [False, True])
    def test_a_confident_row_keeps_its_small_loss(self, device, width, one_hot):
        logits = torch.randn(2, width)
        logits[:, -1] = 30
        target = (logits == 30).float() if one_hot else torch.full((2,), width - 1)
        check(poly, calls.move({"input": logits, "target": target, "reduction": "none"}, device))

    def test_a_class_with_no_mass_adds_nothing_at_minus_infinity(self, device):
        logits = [[-INF, 0.0, 1.0]]
        result = cross_entropy(device, logits, [[0.0, 1.0, 0.0]])
        assert_result(result, 1.31326169, [[0, -0.731058579, 0.731058579]])
        result = cross_entropy(device, logits, [1], weight=[0.0, 1.0, 1.0], label_smoothing=0.1)
        assert_result(result, 1.23615296)

    def test_an_ignored_row_of_minus_infinity_leaks_no_nan(self, device):
        result = cross_entropy(device, [[1.0, 2.0], [-INF, -INF]], [0, -100])
        assert_result(result, 1.31326169, [[-0.731058579, 0.731058579], [0, 0]])

    @pytest.mark.parametrize("width", WIDTHS)
    @pytest.mark.parametrize("poison", [NAN, INF, -INF])
    @pytest.mark.parametrize("form", ["weighted", "smoothed", "planar_labels"])
    def test_an_ignored_row_may_hold_anything(self, device, form, poison, width):
        call = poly.example(device, 6, width, form)
        ignored = (call["target"] == call["ignore_index"]).unsqueeze(1)
        spoiled = call | {"input": call["input"].masked_fill(ignored, poison)}
        assert_same_bits(calls.step(poly, spoiled, ["input"]), calls.step(poly, call, ["input"]))

    def test_the_ignore_label_is_not_used_as_an_index(self, device):
        result = cross_entropy(device, X, [-100, 1], weight=WEIGHT, label_smoothing=0.1)
        assert_result(result, 1.4409393)
        assert_result(run(poly, device, X, [-100, 1], reduction="none"), [0, 2.16287749])

    def test_each_row_has_its_own_upstream_gradient(self, device):
        _, gradient = cross_entropy(device, X, [-100, 1], reduction="none", upstream=[0.0, 2.0])
        assert_gradient(gradient, [[0, 0, 0], [1.33048191, -1.51054306, 0.180061146]])

    @pytest.mark.parametrize("reduction, loss", [("mean", NAN), ("sum", 0.0)])
    def test_all_labels_ignored_gives_zero_gradients(self, device, reduction, loss):
        assert_result(cross_entropy(device, X, [-100, -100], reduction=reduction), loss, 0.0)

    def test_the_weighted_mean_divides_as_cross_entropy_does(self, device):
        assert_result(cross_entropy(device, X, [0, 1], weight=WEIGHT), 1.7409393)
        assert_result(cross_entropy(device, X, torch.eye(2, 3), weight=WEIGHT), 2.61140895)

    def test_half_inputs_are_summed_in_float32(self, device):
        planes, labels = torch.zeros(1, 2, 70000).half(), torch.zeros(1, 70000).long()
        assert_result(cross_entropy(device, planes, labels), 0.693147181)
        rows = torch.zeros(4, 32000).half()
        assert_result(cross_entropy(device, rows, [0, 1, 2, 3], label_smoothing=0.1), 10.3734912)

    @pytest.mark.cuda
    @pytest.mark.huge
    def test_offsets_pass_32_bits(self):
        logits = torch.zeros(86000, 50000, dtype=torch.bfloat16, device="cuda")
        labels = torch.zeros(86000, dtype=torch.int64, device="cuda")
        assert_loss(poly(input=logits, target=labels, epsilon=0.0, reduction="none"), 10.8197783)

    def test_ignore_index_may_lie_past_the_last_class(self, device):
        assert_result(cross_entropy(device, X, [255, 1], ignore_index=255), 1.40760596)

    def test_a_uint8_label_does_not_wrap_to_the_ignore_index(self, device):
        label = torch.tensor([156], dtype=torch.uint8)
        result = cross_entropy(device, torch.zeros(1, 200), label, label_smoothing=0.1)
        assert_result(result, math.log(200))


class TestMargins:
    def test_zero_distance_has_a_zero_gradient(self, device):
        result = run(triplet, device, [[0.0, 0.0]], [[0.0, 0.0]], [[0.3, 0.4]], eps=0.0)
        assert_result(result, 0.5, [[0.6, 0.8]], 0.0, [[-0.6, -0.8]])

    @pytest.mark.parametrize("width", WIDTHS)
    @pytest.mark.parametrize("p", [1.0, 2.0, 3.0, 0.5, INF])
    def test_all_distances_zero_has_zero_gradients(self, device, p, width):
        point = torch.randn(2, width)
        result = run(triplet, device, point, point, point, p=p, eps=0.0, swap=True)
        assert_result(result, 1.0, 0.0, 0.0, 0.0)

    @pytest.mark.parametrize("width", WIDTHS)
    @pytest.mark.parametrize("p", [1.0, 2.0, 3.0, INF])
    def test_an_inactive_triplet_leaks_no_nan(self, device, p, width):
        anchor, positive, negative = torch.randn(3, 1, width)
        negative[0, -1] = INF
        assert_result(run(triplet, device, anchor, positive, negative, p=p), 0.0, 0.0, 0.0, 0.0)

    @pytest.mark.parametrize("size", [1.0, 1e-6, 1e30])
    @pytest.mark.parametrize("p", [20.0, 500.0, -20.0])
    def test_powers_stay_in_range_on_the_slow_path_too(self, device, p, size):
        points = size * torch.tensor([[[200.0, 300.0]], [[0.0, 0.0]], [[100.0, 200.0]]])
        anchor, positive, negative = points.to(device)
        loss = partial(triplet, positive=positive, negative=negative, p=p, eps=0.0)
        expected = run(triplet, device, anchor, positive, negative, p=p, eps=0.0)[:2]
        slow = torch.vmap(torch.func.grad_and_value(lambda x: loss(anchor=x)))(anchor[None])
        assert_result((slow[1][0], slow[0][0]), *(x.tolist() for x in expected))
        if p == 20:
            assert expected[1][0].tolist() == pytest.approx([-0.517, 0.482], abs=1e-3)

    @pytest.mark.parametrize("input", [-300000.5, -INF])
    def test_the_two_hinge_terms_do_not_cancel(self, device, input):
        loss, gradient = run(hinge, device, [input], [0.0], 0.3)
        assert_result((loss, gradient), 0.3, 0.0)
        values = torch.tensor([[input], [0.0]], device=device)
        assert_loss(torch.vmap(lambda x, y: hinge(input=x, target=y, margin=0.3))(*values), [0.3])

    def test_swap_splits_a_tie_evenly(self, device):
        result = run(triplet, device, [[-3.0, 0.0]], [[3.0, 0.0]], [[0.0, 4.0]], eps=0.0, swap=True)
        assert_result(result, 2.0, [[-0.7, 0.4]], [[0.7, 0.4]], [[0.0, -0.8]])

    def test_the_maximum_norm_splits_a_tie_evenly(self, device):
        result = run(triplet, device, [[0.0, 0.0]], [[2.0, -2.0]], [[1.0, 0.0]], p=INF, eps=0.0)
        assert_result(result, 2.0, [[0.5, 0.5]], [[0.5, -0.5]], [[-1.0, 0.0]])

    def test_the_slope_at_the_kink_is_zero(self, device):
        assert_result(run(ranking, device, [1.0], [1.0], [1.0]), 0.0, 0.0, 0.0)
        assert_result(run(hinge, device, [1.0], [-1.0]), 0.0, 0.0)
        assert_result(run(triplet, device, [[0.0]], [[1.0]], [[2.0]], eps=0.0), 0.0, 0.0, 0.0, 0.0)

    def test_one_label_serves_a_whole_row(self, device):
        scores = [[1.0, 2.0], [3.0, 4.0]]
        result = run(ranking, device, scores, torch.full((2, 2), 2.0), [[1.0], [-1.0]], 1.0)
        assert_result(result, 2.0, [[-0.25, -0.25], [0.25, 0.25]])

    @pytest.mark.cuda
    def test_a_scalar_target_may_stay_on_the_cpu_as_in_pytorch(self):
        call = {"input": torch.tensor([0.25, 3.0], device="cuda"), "target": torch.tensor(-1.0)}
        (loss,), gradients = calls.usual_step(hinge, call)
        assert_result((loss, gradients["input"]), 0.375, [-0.5, 0.0])

    def test_an_unsigned_target_is_not_negated(self, device):
        result = run(ranking, device, [1.0], [3.0], torch.ones(1, dtype=torch.uint8))
        assert_result(result, 2.0, -1.0, 1.0)

    @pytest.mark.parametrize("op", [triplet, ranking, hinge, poly], ids=str)
    def test_an_empty_batch_has_mean_nan_and_sum_zero(self, op, device):
        call = op.example(device, rows=0)
        assert op(**call).isnan()
        assert op(**call, reduction="sum") == 0
        assert op(**call, reduction="none").numel() == 0


class TestHeatmaps:
    def test_a_saturated_logit_does_not_take_the_log_of_zero(self, device):
        assert_result(focal(device, [40.0, 40.0], [1.0, 0.0]), 40.0, [0.0, 1.0])

    def test_a_confidently_wrong_logit_keeps_its_gradient(self, device):
        assert_result(focal(device, [-12.0], [1.0]), 11.9998587, -1.00012903)
        assert_result(focal(device, [-20.0], [1.0]), 20.0, -1.0)

    def test_the_clamp_does_not_round_to_one_in_half(self, device):
        assert_result(focal(device, [9.0], [0.0], torch.float16), 8.99790241)
        assert_result(focal(device, [1.0], [0.0], torch.float16, False), 13.8154829, 0.0)

    def test_probabilities_are_clamped_at_both_ends(self, device):
        result = focal(device, [0.0, -0.5, 1.5], [1.0, 1.0, 0.0], from_logits=False)
        assert_result(result, 1.5 * 13.8154829, 0.0)

    @pytest.mark.parametrize("logit", [-15.0, -8.0, -3.0])
    def test_an_easy_background_keeps_its_small_loss(self, device, logit):
        p = 1 / (1 + math.exp(-logit))
        assert_result(focal(device, [logit], [0.0]), -p * p * math.log1p(-p))
        if p > 1e-6:
            assert_result(focal(device, [p], [0.0], from_logits=False), -p * p * math.log1p(-p))

    def test_no_objects_divides_by_one(self, device):
        assert_result(focal(device, [0.0, 0.0], [0.0, 0.0]), 0.34657359, 0.298286795)

    def test_an_empty_batch_has_loss_zero(self, device):
        assert centernet(**centernet.example(device, rows=0)) == 0

    @pytest.mark.parametrize("poison", [NAN, INF])
    def test_a_masked_cell_may_hold_anything(self, device, poison):
        call = centernet.example(device, 24, 37)
        maps = ["pred_wh", "gt_wh", "pred_reg", "gt_reg"]
        spoiled = calls.transform(call, lambda x: x.masked_fill(call["mask"] != 1, poison), maps)
        step = partial(calls.step, centernet, wanted=centernet.predictions)
        assert_same_bits(step(spoiled), step(call))

    def test_an_exact_regression_has_a_zero_gradient(self, device):
        call = centernet.example(device)
        _, gradients = calls.step(centernet, call | {"gt_wh": call["pred_wh"]}, ["pred_wh"])
        assert not gradients["pred_wh"].any()


class TestWeights:
    def test_a_weight_of_zero_gets_its_gradient(self, device):
        ones = torch.ones(1, 1, 1)
        call = {
            "input": 3 * ones[None],
            "index": ones[0].long() - 1,
            "target": 0 * ones,
            "weight": 0 * ones,
        }
        _, gradients = calls.step(BY_NAME["indexed_l1_loss"], calls.move(call, device), ["weight"])
        assert_gradient(gradients["weight"], 3.0)
        call = {"input": 0 * ones, "target": ones, "weight": 0 * ones}
        _, gradients = calls.step(poly_focal, calls.move(call, device), ["weight"])
        assert_gradient(gradients["weight"], 0.0745717)

    @pytest.mark.parametrize("poison", [NAN, INF, -1.0, 255.0, 1e30])
    @pytest.mark.parametrize("gamma", [2.0, 1.5])
    def test_an_element_of_weight_zero_may_hold_anything(self, device, gamma, poison):
        call = poly_focal.example(device, 24, 37, "weighted") | {"gamma": gamma}
        idle = call["weight"] == 0
        spoiled = calls.transform(call, lambda x: x.masked_fill(idle, poison), ["input", "target"])
        step = partial(calls.step, poly_focal, wanted=["input", "target"])
        assert_same_bits(step(spoiled), step(call))


@pytest.mark.parametrize("route", ["plain", "create_graph", "compiled", "func", "vmap"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_an_output_that_is_not_used_leaks_no_nan(device, dtype, route):
    op = BY_NAME["centernet_box_loss"]
    call = calls.cast(op.example(device, 6, 8, "aligned"), dtype)
    call["logits"].view(-1)[:3] = torch.tensor([INF, -INF, NAN])
    function, values = calls.positional(
        op.overload, calls.leaves(call, op.predictions), op.predictions
    )
    if route in ("func", "vmap"):
        transform = torch.func.grad if route == "func" else torch.func.jacrev
        gradients = transform(lambda *x: function(*x)[1], (0, 1, 2))(*values)
    else:
        if route == "compiled":
            function = torch.compile(function, backend="aot_eager")
        gradients = torch.autograd.grad(
            function(*values)[1], values, create_graph=route == "create_graph"
        )
    assert [bool(gradient.any()) for gradient in gradients] == [False, True, False]


@pytest.mark.operators(that=lambda op: op.differentiable)
@pytest.mark.parametrize("width", WIDTHS[:-1])
def test_a_nan_in_the_last_element_reaches_the_loss_if_it_counts(op, device, width):
    for form in op.forms:
        call = op.example(device, 6, width, form)
        for name in op.predictions:
            spoiled = call | {name: call[name].clone()}
            spoiled[name].view(-1)[-1] = NAN
            check(op, spoiled)


@pytest.mark.parametrize("reduction", calls.REDUCTIONS)
def test_label_minus_one_is_out_of_range(reduction):
    with pytest.raises(IndexError, match="-1"):
        cross_entropy("cpu", X, [0, -1], reduction=reduction)
