"""Pictures of a benchmark's results."""

from collections import defaultdict
from typing import Any

from matplotlib.figure import Figure

from benchmarks.targets import Row, floor_shares, time_of

BARS = {
    "one-pass": ("lossops, expected_grad=1.0", "#08306b"),
    "lossops": ("lossops", "#2171b5"),
    "compile": ("torch.compile", "#fd8d3c"),
    "script": ("TorchScript", "#969696"),
    "eager": ("eager", "#cccccc"),
}


def large_rows(results: dict[str, Any]) -> Figure:
    rows = [row for row in results["rows"] if row["group"] == "large" and "error" not in row]
    peers = [peer for peer in BARS if any(time_of(row, peer, "step") for row in rows)]
    figure = Figure(figsize=(2 + 0.55 * len(rows), 4.6), layout="constrained")
    axes = figure.subplots()
    width = 1 / (len(peers) + 1)
    for place, peer in enumerate(peers):
        timed = {i: time for i, row in enumerate(rows) if (time := time_of(row, peer, "step"))}
        floors = [rows[i]["forward_floor_us"] + rows[i]["backward_floor_us"] for i in timed]
        shares = [100 * floor / time for floor, time in zip(floors, timed.values(), strict=True)]
        places = [i + (place - (len(peers) - 1) / 2) * width for i in timed]
        axes.bar(places, shares, width, label=BARS[peer][0], color=BARS[peer][1])
    axes.axhline(100, color="black", linewidth=0.8, linestyle=":")
    axes.set_xticks(range(len(rows)), [row["name"] for row in rows], rotation=30, ha="right")
    axes.margins(x=0.01)
    axes.set_ylabel("speed of forward plus backward,\n% of the two-pass memory floor")
    axes.set_title(results["machine"]["hardware"])
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(peers), frameon=False)
    return figure


def sweeps(results: dict[str, Any]) -> Figure:
    series: dict[str, dict[int, Row]] = defaultdict(dict)
    for row in results["rows"]:
        name, _, point = row["name"].partition(" @ ")
        if row["group"] == "sweep" and ("width" in name or "classes" in name):
            series[name][int(point)] = row
    figure = Figure(figsize=(10, 4), layout="constrained")
    for index, mode in enumerate(("forward", "backward")):
        axes = figure.add_subplot(1, 2, index + 1, title=mode, xlabel="row width")
        for name, points in series.items():
            shares = [100 * (floor_shares(row)[index] or float("nan")) for row in points.values()]
            axes.plot(list(points), shares, marker=".", label=name)
        axes.axhline(60, color="black", linewidth=0.8, linestyle=":")
        axes.set_xscale("log", base=2)
        axes.set_ylim(bottom=0)
        axes.set_ylabel("% of the memory floor")
        axes.legend(frameon=False)
    figure.suptitle(results["machine"]["hardware"])
    return figure
