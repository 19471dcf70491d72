"""The speed and memory targets, as ratios between figures of one run."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

Row = dict[str, Any]

#: The least speed-up of a step, on the geometric mean of the large rows.
MEAN_SPEEDUP = {
    "cuda": {"compile": 1.35, "eager": 7.0, "script": 5.5},
    "cpu": {"compile": 1.2, "eager": 3.0},
}
#: "No slower" allows for this much noise.
TIE = 0.98


class Verdict(NamedTuple):
    what: str
    #: Row name -> a figure that should be at least `target`, or with `is_cost` at most that.
    figures: dict[str, float | None]
    target: float
    is_cost: bool = False

    def __str__(self) -> str:
        known = {name: figure for name, figure in self.figures.items() if figure is not None}
        if not known:
            return ""
        sign = -1 if self.is_cost else 1
        worst = min(known, key=lambda name: sign * known[name])
        missed = sum(sign * figure < sign * self.target for figure in known.values())
        verdict = f"MISSED {missed}/{len(known)}" if missed else "met"
        return f"{verdict:<14}{self.what}: {known[worst]:.2f} ({worst}), target {self.target:g}"


def time_of(row: Row, peer: str, mode: str) -> float | None:
    time: float | None = row["peers"].get(peer, {}).get(f"{mode}_us")
    return time


def ratio(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top and bottom else None


def speedup(row: Row, peer: str, mode: str = "step", ours: str = "lossops") -> float | None:
    return ratio(time_of(row, peer, mode), time_of(row, ours, mode))


def lead_over(row: Row, peer: str) -> float | None:
    """In a step, or in forward for an operator that has no gradient."""
    return speedup(row, peer) or speedup(row, peer, "forward")


def floor_shares(row: Row) -> tuple[float | None, float | None]:
    """Of forward and of backward: 1 is at the memory floor."""
    forward, step = time_of(row, "lossops", "forward"), time_of(row, "lossops", "step")
    if not row.get("floor_target") or not forward:
        return None, None
    return row["forward_floor_us"] / forward, ratio(
        row["backward_floor_us"], step and step - forward
    )


def _geometric_mean(figures: Iterable[float | None]) -> dict[str, float | None]:
    known = [figure for figure in figures if figure]
    return {f"mean of {len(known)} cases": statistics.geometric_mean(known) if known else None}


def _step_floor(row: Row) -> float:
    return row["forward_floor_us"] + row["backward_floor_us"]


def _floors(what: str, rows: list[Row]) -> Iterator[Verdict]:
    for least in sorted({row.get("floor_target") or 0 for row in rows} - {0}):
        figures = {
            f"{row['name']}, {mode}": share
            for row in rows
            for mode, share in zip(("forward", "backward"), floor_shares(row), strict=True)
            if row.get("floor_target") == least
        }
        yield Verdict(f"{what}, share of the floor", figures, least)


def _one_pass_floors(rows: list[Row]) -> Iterator[Verdict]:
    """One pass moves the bytes that backward does."""
    what = "large, one-pass's share of the floor"
    shares = {
        row["name"]: ratio(row.get("backward_floor_us"), time_of(row, "one-pass", "step"))
        for row in rows
    }
    yield Verdict(what, shares, 0.85)
    yield Verdict(what, _geometric_mean(shares.values()), 0.92)


def _against(what: str, rows: list[Row], peer: str, least: float, mode: str = "step") -> Verdict:
    figures = {row["name"]: speedup(row, peer, mode) for row in rows}
    return Verdict(f"{what}, {mode} against {peer}", figures, least)


def _mean_speedup(rows: list[Row], peer: str, ours: str) -> dict[str, float | None]:
    return _geometric_mean(speedup(row, peer, ours=ours) for row in rows)


def _mean(rows: list[Row], peer: str, least: float, ours: str = "lossops") -> Verdict:
    return Verdict(f"large, {ours} against {peer}", _mean_speedup(rows, peer, ours), least)


def _goals(rows: list[Row]) -> Iterator[Verdict]:
    found: dict[tuple[str, str, float], dict[str, float | None]] = {}
    for row in rows:
        for peer, least in row.get("goals", {}).items():
            found.setdefault((row["group"], peer, least), {})[row["name"]] = lead_over(row, peer)
    for (group, peer, least), figures in found.items():
        yield Verdict(f"{group}, against {peer}", figures, least)


def _ours(rows: list[Row], key: str) -> Iterator[tuple[Row, Any]]:
    for row in rows:
        if value := row["peers"].get("lossops", {}).get(key):
            yield row, value


def _on_cuda(groups: dict[str, list[Row]]) -> Iterator[Verdict]:
    large, small = groups["large"], groups["small"]
    for mode in ("forward", "step"):
        yield _against("large and pairs", large + groups["pairs"], "compile", TIE, mode)
    yield from _floors("large", large)
    yield from _one_pass_floors(large)
    yield _mean(large, "compile", 2.0, "one-pass")
    gains = {row["name"]: speedup(row, "compile", ours="one-pass") for row in large}
    yield Verdict("large, one-pass against compile", gains, 1.2)
    for peer in ("liger", "quack"):
        yield _against("cross-entropy", groups["entropy"], peer, TIE)
    for group, least in [("logits", 0.85), ("segmentation", 0.6), ("segmentation-classes", 0.4)]:
        steps = {
            row["name"]: ratio(_step_floor(row), time_of(row, "lossops", "step"))
            for row in groups[group]
            if row.get("floor_target")
        }
        yield Verdict(f"{group}, a step's share of the floor", steps, least)
    mined = {row["name"]: time_of(row, "lossops", "step") for row in groups["mining"]}
    banks = {
        name: ratio(time, mined.get(name.replace("bank", "square")))
        for name, time in mined.items()
        if name.endswith("bank")
    }
    yield Verdict("mining, time against a bank over a square's", banks, 2, is_cost=True)
    yield _against("small", small, "sum", 0.5, "forward")
    yield _against("small", small, "mse", TIE)
    launches = {row["name"]: 2 / counts[-1] for row, counts in _ours(small, "launches")}
    yield Verdict("small, 2 over the launches of a step", dict(launches), 1)
    others = ("pairs", "detection", "mining", "logits", "tenfold")
    names = ("large", *others, "segmentation", "segmentation-classes")
    sized = _ours([row for name in names for row in groups[name]], "extra_bytes")
    memory = {row["name"]: row["bound_bytes"] / extra for row, extra in sized}
    yield Verdict("memory bound over a step's peak", memory, 1)


def _on_cpu(groups: dict[str, list[Row]]) -> Iterator[Verdict]:
    names = ("large", "pairs", "awkward", "detection", "mining")
    rows = [row for name in names for row in groups[name]]
    for peer, least in [("eager", 1), ("compile", TIE)]:
        for mode in ("forward", "step"):
            yield _against(", ".join(names), rows, peer, least, mode)
    yield _against("logits", groups["logits"], "compile", 1.2)
    for peer, least in [("compile", 1.5), ("eager", 3)]:
        yield _against("segmentation", groups["segmentation"], peer, least)
    yield _mean(groups["large"], "lossops", 1.2, "one-pass")
    figures: dict[str, float | None] = {}
    for row, times in _ours(groups["large"], "step_us_by_threads"):
        most = max(times, key=int)
        floor = _step_floor(row)
        if int(most) > 1:
            efficiency = times["1"] / times[most] / int(most)
            figures[f"{row['name']}, {most} threads"] = max(2 * efficiency, floor / times[most])
    yield Verdict("large, scaling over half of linear, or share of the floor", figures, 1)


def _heads(rows: list[Row], device: str) -> Iterator[Verdict]:
    found: dict[tuple[str, str, str, float], dict[str, float | None]] = {}
    for row in rows:
        for peer, baseline, most in row["limits"]:
            figures = found.setdefault((row["group"], peer, baseline, most), {})
            figures[row["name"]] = speedup(row, peer, ours=baseline)
    for (group, peer, baseline, most), figures in found.items():
        yield Verdict(f"{group}, time of {peer} over {baseline}", figures, most, is_cost=True)
    steps = [row for row in rows if row["group"] == "head" and device == "cuda"]
    mean = _mean_speedup(steps, "lossops", "products")
    yield Verdict("head, time of lossops over products", mean, 1.05, is_cost=True)
    pairs = [row for row in rows if row["group"] == "info-nce"]
    for group, peer, most, bounded in [
        ("head", "lossops", 1, steps),
        ("head", "general", 2, steps),
        ("info-nce", "lossops", 1, pairs),
        ("info-nce", "symmetric", 1, pairs),
    ]:
        memory = {
            row["name"]: ratio(row["peers"].get(peer, {}).get("extra_bytes"), row["bound_bytes"])
            for row in bounded
        }
        yield Verdict(f"{group}, memory of {peer} over the bound", memory, most, is_cost=True)


def _models_memory(rows: list[Row]) -> Verdict:
    figures = {
        row["name"]: ratio(peak, row["peers"]["stock"].get("extra_bytes"))
        for row, peak in _ours(rows, "extra_bytes")
    }
    return Verdict("transformers, memory of lossops over stock", figures, 0.65, is_cost=True)


def verdicts(rows: list[Row], device: str) -> Iterator[Verdict]:
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        groups[row["group"]].append(row)
    for peer, least in MEAN_SPEEDUP[device].items():
        yield _mean(groups["large"], peer, least)
    for peer in ("eager", "compile"):
        yield _against("small", groups["small"], peer, 1)
    yield from _on_cuda(groups) if device == "cuda" else _on_cpu(groups)
    yield from _goals(rows)
    yield from _heads([row for row in rows if "limits" in row], device)
    yield _models_memory([row for row in rows if row["group"] == "transformers"])
    yield from _floors("sweeps", groups["sweep"])
    yield _against("sweeps", groups["sweep"], "eager", 1)
    usual = {row["name"]: time_of(row, "lossops", "step") for row in groups["large"]}
    growth = {
        row["name"]: ratio(10 * (usual.get(row["name"]) or 0), time_of(row, "lossops", "step"))
        for row in groups["tenfold"]
    }
    yield Verdict("tenfold, growth of the work over that of the time", growth, TIE)
