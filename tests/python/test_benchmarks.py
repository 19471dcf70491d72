"""The benchmark's bookkeeping. Nothing here depends on how long a call takes."""

from dataclasses import replace

import pytest
from table import OPERATORS

from benchmarks import language_models, report
from benchmarks.cases import all_cases
from benchmarks.heads.cases import Size
from benchmarks.heads.cases import cases as head_cases
from benchmarks.heads.contestants import OTHERS
from benchmarks.heads.measure import measure as measure_head
from benchmarks.measure import measure
from benchmarks.peers import peers_of
from benchmarks.targets import floor_shares, verdicts

SMALL = [case for case in all_cases() if case.group == "small"]


def measured(case, peers):
    machine = {"device": "cpu", "read_gb_s": 1.0, "copy_gb_s": 1.0}
    row = measure(case, peers_of(case, "cpu", peers), machine, repeats=1)
    return row | {"group": case.group, "name": case.name}


def test_every_operator_has_a_row():
    # The rows of dice_cross_entropy time the kernels of segmentation_sums.
    assert {"segmentation_sums", *(case.operator for case in all_cases())} == {
        op.name for op in OPERATORS if not op.has_head
    }


@pytest.mark.parametrize(
    "case",
    [x for x in head_cases() if "Llama" in x.name or "32,768 pairs" in x.name],
    ids=lambda x: x.name,
)
def test_a_head_is_measured_against_its_products(case):
    tiny = replace(case, size=Size(21, 16, 21))
    row = measure_head(tiny, ["eager", "torch"], "cpu", 1) | {
        "group": case.group,
        "name": case.name,
    }
    assert report.errors([row]) == []
    assert set(case.peers) - set(OTHERS) <= {
        name for name, x in row["peers"].items() if x["step_us"]
    }
    assert any(f"{case.group}, time of" in str(verdict) for verdict in verdicts([row], "cpu"))


@pytest.mark.parametrize("case", language_models.cases(), ids=lambda case: case.name)
def test_a_models_step_is_measured_with_each_head(case):
    narrow = {"num_hidden_layers": 1, "hidden_size": 96, "intermediate_size": 16, "vocab_size": 67}
    tiny = replace(case, config=case.config | narrow, sequences=2, length=8)
    row = language_models.measure(tiny, ["trl"], "cpu", 1)
    row |= {"group": case.group, "name": case.name}
    assert report.errors([row]) == []
    assert [name for name, x in row["peers"].items() if x["step_us"]] == ["stock", "lossops", "trl"]

    row["peers"]["stock"] |= {"step_us": 4000, "extra_bytes": 10e9}
    row["peers"]["lossops"] |= {"step_us": 3000, "extra_bytes": 7e9}
    machine = {"device": "cuda", "hardware": "", "read_gb_s": 1, "copy_gb_s": 1}
    text = report.text({"machine": machine | {"versions": {"torch": ""}}, "rows": [row]})
    text = " ".join(text.split())
    assert "4.0 ms, 10.0 GB 3.0 ms, 7.0 GB" in text
    assert "met transformers, time of lossops over stock: 0.75" in text
    assert "MISSED 1/1 transformers, memory of lossops over stock: 0.70" in text


@pytest.mark.parametrize("case", SMALL, ids=lambda case: case.name)
def test_lossops_agrees_with_the_plain_formulation(case):
    row = measured(case, ["lossops", "script"])
    assert report.errors([row]) == []
    assert {"forward_us", "step_us"} <= row["peers"]["lossops"].keys()


@pytest.mark.parametrize(
    "spoil, what", [(lambda x: x.detach() / 100, "loss"), (lambda x: x - x.detach(), "gradient")]
)
def test_a_disagreement_is_reported(spoil, what):
    case = next(case for case in SMALL if case.name == "hinge")

    def wrong(*inputs):
        loss = case.plain(*inputs)
        return loss + spoil(loss)

    (error,) = report.errors([measured(replace(case, plain=wrong), ["lossops"])])
    assert f"its {what} differs" in error


def test_targets_are_ratios_to_the_floor_and_to_the_peers():
    row = {
        "group": "large",
        "name": "row",
        "floor_target": 0.9,
        "forward_floor_us": 95,
        "backward_floor_us": 100,
        "peers": {"lossops": {"forward_us": 100, "step_us": 300}, "eager": {"step_us": 2400}},
    }
    assert floor_shares(row) == (0.95, 0.5)
    lines = [" ".join(str(verdict).split()) for verdict in verdicts([row], "cuda")]
    assert "met large, lossops against eager: 8.00 (mean of 1 cases), target 7" in lines
    assert "MISSED 1/2 large, share of the floor: 0.50 (row, backward), target 0.9" in lines


def test_a_higher_speed_up_is_always_better_for_lossops():
    peers = {"lossops": {"forward_us": 100, "step_us": 300}, "one-pass": {"step_us": 200}}
    peers["compile"] = {"forward_us": 90, "step_us": 600}
    machine = {"device": "cuda", "hardware": "", "read_gb_s": 1, "copy_gb_s": 1}
    rows = [{"group": "large", "name": "loss", "peers": peers}]
    lines = report.markdown({"machine": machine | {"versions": {"torch": ""}}, "rows": rows})
    assert "| loss | 300 | 200 (1.50x) | 600 (2.00x) |" in lines
    assert "| loss | 100 | 90.0 (0.90x) |" in lines
