"""Shows a benchmark's JSON as text or as Markdown tables, and can plot it."""

import argparse
import itertools
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.targets import Row, floor_shares, speedup, time_of, verdicts

Table = list[list[str]]
MODES = ("step", "forward")
#: These contestants are lossops itself, with an `expected_grad`.
HINTED = ("one-pass", "wrong-hint")


def save(results: dict[str, Any], path: Path) -> None:
    """One row a line, so that two runs can be compared with diff."""
    rows = ",\n".join(json.dumps(row) for row in results["rows"])
    path.write_text(f'{{"machine": {json.dumps(results["machine"])},\n"rows": [\n{rows}\n]}}\n')


def errors(rows: list[Row]) -> list[str]:
    return [
        f"ERROR {row['group']} {row['name']} {peer}: {record['error']}"
        for row in rows
        for peer, record in [("", row), *row["peers"].items()]
        if "error" in record
    ]


def _time(microseconds: float | None) -> str:
    return f"{microseconds:,.{0 if microseconds >= 100 else 1}f}" if microseconds else ""


def _percent(share: float | None) -> str:
    return f"{100 * share:.0f}" if share else ""


def _cell(row: Row, peer: str, mode: str) -> str:
    """A time, and a speed-up that is higher the better lossops does."""
    gain = speedup(row, "lossops", mode, peer) if peer in HINTED else speedup(row, peer, mode)
    return _time(time_of(row, peer, mode)) + (f" ({gain:.2f}x)" if gain else "")


def _line(row: Row, peers: list[str], mode: str) -> dict[str, str]:
    line = {f"{row['group']}, {mode}": row["name"], "lossops": _time(time_of(row, "lossops", mode))}
    forward_share, backward_share = map(_percent, floor_shares(row))
    if mode == "forward":
        cells = {peer: _cell(row, peer, mode) for peer in peers if peer not in HINTED}
        return line | {"% of floor": forward_share} | cells
    line["backward, % of floor"] = backward_share
    line |= {peer: _cell(row, peer, mode) for peer in peers}
    ours = row["peers"].get("lossops", {})
    line["launches"] = " / ".join(map(str, ours.get("launches", [])))
    threads = ours.get("step_us_by_threads", {})
    line["threads: gain"] = " ".join(
        f"{n}: {threads['1'] / t:.1f}" for n, t in [*threads.items()][1:]
    )
    peaks = {peer: r["extra_bytes"] for peer, r in row["peers"].items() if "extra_bytes" in r}
    if row["group"] == "training":
        line["peak MB"] = ", ".join(f"{peer} {peak / 1e6:,.0f}" for peer, peak in peaks.items())
    elif "lossops" in peaks and row["group"] != "small":
        line["MB over gradients"] = f"{(peaks['lossops'] - row['gradient_bytes']) / 1e6:.1f}"
    return line


def _head_cell(record: Row, floor: float) -> str:
    figures = [f"{record['step_us'] / floor:.2f}x"] if "step_us" in record else []
    figures += [f"{record['extra_bytes'] / 1e9:.1f} GB"] if "extra_bytes" in record else []
    figures += [f"{max(record['errors']):.1e}"] if "errors" in record else []
    return ", ".join(figures)


def _head_line(row: Row) -> dict[str, str]:
    """A cell has the time over the products', the memory beyond the gradients, and the error."""
    floor = time_of(row, "products", "step") or math.nan
    cells = {peer: _head_cell(record, floor) for peer, record in row["peers"].items()}
    return {row["group"]: row["name"]} | cells | {"products": _time(floor)}


def _model_line(row: Row) -> dict[str, str]:
    """A cell has a step's time, and its peak beyond the weights and the optimiser's state."""
    line = {row["group"]: row["name"]}
    for peer, record in row["peers"].items():
        figures = [f"{record['step_us'] / 1e3:.1f} ms"] if "step_us" in record else []
        figures += [f"{record['extra_bytes'] / 1e9:.1f} GB"] if "extra_bytes" in record else []
        line[peer] = ", ".join(figures)
    return line


def _table(lines: list[dict[str, str]]) -> Table:
    columns = [*dict.fromkeys(key for line in lines for key, cell in line.items() if cell)]
    return [columns] + [[line.get(key, "") for key in columns] for line in lines]


def _sweep_point(row: Row) -> str:
    gain = speedup(row, "eager")
    figure = "/".join(filter(None, map(_percent, floor_shares(row)))) or (
        f"{gain:.1f}x" if gain else _time(time_of(row, "lossops", "step"))
    )
    return f"{row['name'].partition(' @ ')[2]}:{figure}{'!' if gain and gain < 1 else ''}"


def _series(row: Row) -> str:
    return str(row["name"].partition(" @ ")[0])


def _sweep_table(rows: list[Row]) -> Table:
    legend = "point:% of floor forward/backward, or gain on eager; ! is slower than eager"
    series = itertools.groupby(sorted(rows, key=_series), _series)
    return [["sweep", legend]] + [[name, " ".join(map(_sweep_point, of))] for name, of in series]


def _group_tables(rows: list[Row]) -> Iterator[Table]:
    if rows[0]["group"] == "sweep":
        yield _sweep_table(rows)
    elif rows[0]["group"] == "transformers":
        yield _table([*map(_model_line, rows)])
    elif "limits" in rows[0]:
        yield _table([*map(_head_line, rows)])
    else:
        peers = [*dict.fromkeys(x for row in rows for x in row["peers"] if x != "lossops")]
        for mode in MODES:
            if timed := [row for row in rows if any(time_of(row, x, mode) for x in row["peers"])]:
                yield _table([_line(row, peers, mode) for row in timed])


def _tables(results: dict[str, Any]) -> list[Table]:
    groups = itertools.groupby(results["rows"], lambda row: row["group"])
    return [table for _, rows in groups for table in _group_tables(list(rows))]


def _heading(machine: dict[str, Any]) -> str:
    threads = f", {machine['threads']} threads" if machine["device"] == "cpu" else ""
    return (
        f"{machine['hardware']}{threads}, torch {machine['versions']['torch']}; "
        f"read {machine['read_gb_s']:,.0f} GB/s, copy {machine['copy_gb_s']:,.0f} GB/s.\n"
        "Times in µs; in brackets, lossops' speed-up over the peer, or the hint's over no hint."
    )


def _outcome(results: dict[str, Any]) -> str:
    lines = map(str, verdicts(results["rows"], results["machine"]["device"]))
    failures = errors(results["rows"])
    more = [f"and {len(failures) - 8} more errors"] if len(failures) > 8 else []
    return "\n".join([*filter(None, lines), *failures[:8], *more])


def text(results: dict[str, Any]) -> str:
    def aligned(table: Table) -> str:
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in table)

    tables = map(aligned, _tables(results))
    return "\n\n".join([_heading(results["machine"]), *tables, _outcome(results)])


def markdown(results: dict[str, Any]) -> str:
    def ruled(table: Table) -> str:
        lines = [table[0], ["---"] * len(table[0]), *table[1:]]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    tables = map(ruled, _tables(results))
    return "\n\n".join([_heading(results["machine"]), *tables, f"```\n{_outcome(results)}\n```"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--markdown", action="store_true")
    parser.add_argument("--plot", type=Path, help="write a picture of the large cases")
    parser.add_argument("--plot-sweeps", type=Path, help="write a picture of the width sweeps")
    options = parser.parse_args()
    results = json.loads(options.results.read_text())
    print(markdown(results) if options.markdown else text(results))
    if options.plot or options.plot_sweeps:
        from benchmarks import plot  # Only the pictures need matplotlib.

        if options.plot:
            plot.large_rows(results).savefig(options.plot, dpi=130)
        if options.plot_sweeps:
            plot.sweeps(results).savefig(options.plot_sweeps, dpi=130)


if __name__ == "__main__":
    main()
