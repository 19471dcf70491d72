"""Times lossops and its peers on the same inputs, and writes the results as JSON."""

import argparse
import json
import re
import sys
import time
from pathlib import Path

import torch

from benchmarks import language_models, machine, peers, report, training
from benchmarks.case import Case
from benchmarks.cases import all_cases
from benchmarks.heads import cases as heads
from benchmarks.heads.contestants import OTHERS
from benchmarks.heads.measure import measure as measure_head
from benchmarks.measure import Record, measure, recording_errors
from benchmarks.warm import warm

AnyCase = Case | heads.Head | language_models.Workload

#: Run in this order. "entropy" is last, as its profiler slows every later launch.
LAST_GROUPS = ["sweep", "tenfold", "training", "entropy"]
ON_REQUEST = {
    "cuda": ["sweep", "tenfold", "training"],
    "cpu": [*LAST_GROUPS, "segmentation-classes"],
}
#: The host's timing is far noisier than the device's.
REPEATS = {"sweep": 3, "small": 41}


def parse(groups: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=["cpu", "cuda"], default=device)
    parser.add_argument(
        "--group", nargs="+", choices=[*groups, "all"], help="default: all but the slow ones"
    )
    parser.add_argument("--case", default="", help="a regular expression for the cases' names")
    names = [*dict.fromkeys([*peers.NAMES, *OTHERS])]
    parser.add_argument("--peer", nargs="+", choices=names, default=names)
    parser.add_argument(
        "--repeats", type=int, help="default: 7, 3 in the sweeps and 41 for small cases"
    )
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--output", type=Path, help="default: build/benchmark-DEVICE.json")
    options = parser.parse_args()
    usual = [group for group in groups if group not in ON_REQUEST[options.device]]
    options.group = groups if "all" in (options.group or []) else options.group or usual
    options.output = options.output or Path(f"build/benchmark-{options.device}.json")
    return options


def run(case: AnyCase, options: argparse.Namespace, hardware: Record) -> Record:
    row: Record = {"group": case.group, "name": case.name, "peers": {}}
    repeats = options.repeats or REPEATS.get(case.group, 7)
    with recording_errors(row):
        if isinstance(case, heads.Head):
            return row | measure_head(case, options.peer, options.device, repeats)
        if isinstance(case, language_models.Workload):
            return row | language_models.measure(case, options.peer, options.device, repeats)
        chosen = peers.peers_of(case, options.device, ["lossops", *options.peer])
        if isinstance(case, training.Training):
            return row | training.measure(case, chosen, hardware, repeats)
        return row | measure(case, chosen, hardware, repeats)
    return row


def main() -> int:
    kernels = all_cases()
    cases: list[AnyCase] = [*kernels, *heads.cases(), *language_models.cases(), *training.cases()]
    groups = sorted({case.group for case in cases} - {*LAST_GROUPS}) + LAST_GROUPS
    options = parse(groups)
    cases = [c for c in cases if c.group in options.group and re.search(options.case, c.name)]
    cases = [case for case in cases if options.device in case.devices]
    if not cases:
        sys.exit(f"no case of {', '.join(options.group)} matches {options.case!r}")
    cases.sort(key=lambda case: groups.index(case.group))

    start = time.perf_counter()
    torch.set_num_threads(options.threads)
    if "compile" in options.peer:
        warm([case for case in kernels if case in cases], options.device)
    if options.device == "cuda":
        torch.cuda.set_stream(torch.cuda.Stream())
    results: Record = {"machine": machine.describe(options.device), "rows": []}
    options.output.parent.mkdir(parents=True, exist_ok=True)
    for done, case in enumerate(cases):
        if sys.stderr.isatty():
            print(f"\r\033[K{done + 1}/{len(cases)} {case.name}\r", end="", file=sys.stderr)
        results["rows"].append(run(case, options, results["machine"]))
        report.save(results, options.output)
    print(report.text(json.loads(options.output.read_text())))
    print(f"wrote {options.output} in {time.perf_counter() - start:.0f} s")
    return 1 if report.errors(results["rows"]) else 0


if __name__ == "__main__":
    sys.exit(main())
