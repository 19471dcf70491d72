"""A likely mistake gets a warning with its remedy, and a right call gets none."""

import math
import re
import warnings
from functools import partial

import pytest
import torch
from harness import calls, processes
from harness.accuracy import assert_same_bits
from harness.graphs import capture
from table import BY_NAME
from torch.fx.experimental.proxy_tensor import make_fx

from lossops import torchscript

COLUMN = [[2.0], [0.0]]
MAP = torch.zeros(1, 2, 16, 16)
CENTERNET = {"pred_hm": MAP + 0.5, "mask": MAP[:, 0]} | dict.fromkeys(
    ["gt_hm", "pred_wh", "gt_wh", "pred_reg", "gt_reg"], MAP
)
BYTES = torch.tensor([0, 255], dtype=torch.uint8)


def with_boxes(*boxes, **options):
    slots = {
        "boxes": [[[*map(float, box)] for box in boxes]],
        "labels": [[0] * len(boxes)],
    } | options
    yield "centernet_targets", slots | {"num_classes": 2, "height": 16, "width": 16}
    yield "centernet_box_loss", slots | dict.fromkeys(["logits", "pred_wh", "pred_reg"], MAP)


def ranked(target, name="logistic_ranking_loss"):
    return name, {"input1": [2.0, 0.0], "input2": [0.0, 0.0], "target": target}


def paired(target):
    return "contrastive_loss", {"input1": COLUMN, "input2": COLUMN, "target": target}


def focal(target, **options):
    return "poly_focal_loss", {"input": [-2.0, 1.0], "target": target} | options


def indexed(weight):
    call = {"input": MAP, "index": [[0, 1]], "target": torch.ones(1, 2, 2), "weight": weight[None]}
    return "indexed_l1_loss", call


# Each is an operator, a call, and a pattern for the remedy.
SHAPE_MISTAKES = [
    (
        "logistic_ranking_loss",
        {"input1": COLUMN, "input2": COLUMN, "margin": [2.0, 0.0]},
        r"reshape margin to \[2, 1\]",
    ),
    (
        "logistic_ranking_loss",
        {"input1": COLUMN, "input2": [0.0, 1.0]},
        "reshape input2.*all pairs",
    ),
    (*ranked([[1], [-1]]), r"reshape target to \[2\]"),
    (
        "margin_ranking_loss",
        {"input1": COLUMN, "input2": COLUMN, "target": [[1, -1]]},
        "reshape target",
    ),
    ("hinge_embedding_loss", {"input": COLUMN, "target": [1, -1]}, "reshape target"),
]
VALUE_MISTAKES = [
    (*paired([0, 1]), r"target\.bool\(\)"),
    (*ranked([0.0, 1.0]), r"target\.bool\(\)"),
    (*ranked(torch.tensor([0, 1], dtype=torch.uint16)), r"target\.bool\(\)"),
    (*ranked([0, 1], "margin_ranking_loss"), r"2 \* target\.bool\(\) - 1"),
    ("hinge_embedding_loss", {"input": [2.0, 0.0], "target": [0, 1]}, r"2 \* target\.bool\(\) - 1"),
    (*paired(BYTES), r"target\.bool\(\)"),
    (*focal([-1, 1]), "weight=.*target > 0"),
    (*focal([math.nan, 255], weight=[0, 1]), "weight="),
    (*focal(BYTES), "weight="),
    (*focal([-1, 1], weight=[2.0, 0.0]), "weight="),
    (*focal([0, 1], weight=BYTES), r"weight\.bool\(\)"),
    (*indexed(BYTES), r"weight\.bool\(\)"),
    ("poly_loss", {"input": [[1.0, 2.0]], "target": [[-3.0, 4.0]]}, "softmax"),
    ("gaussian_focal_loss", {"input": [-2.0], "target": [1.0]}, "from_logits=True"),
    ("gaussian_focal_loss", {"input": [0.5], "target": [255.0]}, "divide it by 255"),
    ("centernet_loss", CENTERNET | {"pred_hm": MAP - 2}, "from_logits=True"),
    ("centernet_loss", CENTERNET | {"mask": MAP[:, 0].byte() + 255}, r"mask\.bool\(\)"),
    *((*case, "as stride") for case in with_boxes([36, 32, 52, 44])),
    *((*case, "not x, y, w, h") for case in with_boxes([9, 8, 4, 3])),
]
RIGHT_CALLS = [
    ("logistic_ranking_loss", {"input1": COLUMN, "input2": [[0.0, 1.0]], "target": [[1], [-1]]}),
    ("logistic_ranking_loss", {"input1": COLUMN, "input2": [0.0, 1.0], "target": torch.ones(2, 2)}),
    paired([False, True]),
    ranked([0, -1]),
    ranked([1, 1]),
    focal([-1, 1], weight=[False, True]),
    focal([0.0, 1.004]),
    indexed(BYTES.bool()),
    ("poly_loss", {"input": [[1.0, 2.0]], "target": [[0.0, 3.0]]}),
    ("gaussian_focal_loss", {"input": [-2.0], "target": [1.0], "from_logits": True}),
    *with_boxes([36, 32, 52, 44], stride=4.0),
    *with_boxes([1, 1, 4, 4], [36, 32, 52, 44]),
    *with_boxes([0, 0, 0, 0], [-1, -1, -1, -1], [math.inf, 0, 0, 0]),
    *with_boxes([36, 32, 52, 44], labels=[[-1]]),
]

FIRST_CALLS = """
import sys, warnings, torch, lossops
from harness.graphs import capture
x = torch.zeros(2, device=sys.argv[1])

def call():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        lossops.hinge_embedding_loss(x, x)
    return len(caught)

torch.export.export(lossops.HingeEmbeddingLoss(), (x, x))
if x.is_cuda:
    assert capture(call)[1] == 0
if lossops.build_info.cuda:
    torch._C._cuda_set_sync_debug_mode(2)  # Unlike the public function, this one needs no GPU.
    assert call() == 0
    torch._C._cuda_set_sync_debug_mode(0)
assert [call(), call()] == [1, 0]
"""


def tensors(call, device):
    return calls.move(
        {k: torch.tensor(v) if isinstance(v, list) else v for k, v in call.items()}, device
    )


def warnings_of(function, anomaly_mode=True):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with torch.autograd.set_detect_anomaly(anomaly_mode, check_nan=False):
            function()
    return [text for text in (str(x.message) for x in caught) if text.startswith("lossops")]


def routes(op, call):
    """With no gradient, in inference mode, in two passes and in one."""
    yield partial(op, **call)
    yield torch.inference_mode()(partial(op, **call))
    for hinted in op.with_hints(call):
        yield partial(calls.usual_step, op, hinted)


def assert_warns_once(op, function, remedy, **mode):
    (message,) = warnings_of(function, **mode)
    assert re.match(f"lossops::{op}: .*{remedy}", message), message


@pytest.mark.parametrize("name, call, remedy", SHAPE_MISTAKES)
def test_a_stray_broadcast_warns_on_every_call(name, call, remedy, device):
    op, call = BY_NAME[name], tensors(call, device)
    function, values = calls.positional(op, call)
    mapped = partial(torch.vmap(function), *(value.unsqueeze(0) for value in values))
    for route in [*routes(op, call), mapped]:
        assert_warns_once(op, route, remedy, anomaly_mode=False)


@pytest.mark.parametrize("name, call, remedy", VALUE_MISTAKES)
def test_a_suspect_value_warns_on_every_call_in_anomaly_mode(name, call, remedy, device):
    op, call = BY_NAME[name], tensors(call, device)
    for route in routes(op, call):
        assert_warns_once(op, route, remedy)
    assert warnings_of(partial(op, **call), anomaly_mode=False) == []


@pytest.mark.filterwarnings("ignore:lossops::")
@pytest.mark.parametrize("name, call, remedy", SHAPE_MISTAKES + VALUE_MISTAKES)
def test_a_warning_changes_no_result(name, call, remedy, device):
    op, call = BY_NAME[name], tensors(call, device)
    with torch.autograd.set_detect_anomaly(True):
        warned = op(**call)
    assert_same_bits(warned, op(**call))
    expected = op.reference(**calls.cast(call, torch.float64))
    torch.testing.assert_close(warned, expected, check_dtype=False)


@pytest.mark.filterwarnings("error:lossops")
def test_a_warning_can_be_made_an_error():
    name, call, remedy = SHAPE_MISTAKES[0]
    with pytest.raises(UserWarning, match=remedy):
        BY_NAME[name](**tensors(call, "cpu"))


def test_a_warning_stays_out_of_a_traced_graph():
    name, call, remedy = SHAPE_MISTAKES[0]
    function, values = calls.positional(BY_NAME[name], tensors(call, "cpu"))
    with pytest.warns(UserWarning, match=remedy):
        graphs = [make_fx(function)(*values).graph, torchscript.trace(function, values).graph]
    assert all(name in str(graph) and "_warn" not in str(graph) for graph in graphs)


@pytest.mark.parametrize("name, call", RIGHT_CALLS)
def test_a_right_call_that_looks_like_a_mistake_gets_no_warning(name, call, device):
    for route in routes(BY_NAME[name], tensors(call, device)):
        assert warnings_of(route) == []


def test_an_ordinary_call_gets_no_warning(op, device):
    # That form's targets are all 0 or 1, which is the mistake.
    for form in op.forms.keys() - {"shared_input"}:
        assert warnings_of(partial(op, **op.example(device, 12, 12, form))) == [], form


def test_values_are_read_on_the_first_call_that_may_wait_and_on_no_other(device):
    processes.python("-c", FIRST_CALLS, device)


@pytest.mark.cuda
def test_anomaly_mode_reads_no_value_during_a_capture():
    op, call = BY_NAME["contrastive_loss"], tensors(paired([0, 1])[1], "cuda")
    assert warnings_of(partial(capture, partial(op, **call))) == []
