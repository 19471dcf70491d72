"""Fills torch.compile's cache from several processes, since compiling takes longer than timing."""

import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from benchmarks.case import Case
from benchmarks.cases import all_cases
from benchmarks.measure import Runner
from benchmarks.peers import peers_of

CACHE = Path(tempfile.gettempdir()) / f"lossops-benchmark-cache-{os.getuid()}"
WORKER_BYTES = 5 * 2**30


def _compile(group: str, name: str, index: int, device: str) -> None:
    case = next(case for case in all_cases() if (case.group, case.name) == (group, name))
    with torch.no_grad():
        Runner(case, peers_of(case, device, ["compile"])[index], case.inputs(device)).warm_up()
    torch.cuda.empty_cache()


def warm(cases: list[Case], device: str) -> None:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(CACHE)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    jobs = [
        (case.group, case.name, index, device)
        for case in cases
        for index in range(len(peers_of(case, device, ["compile"])))
    ]
    workers = min(len(jobs), len(os.sched_getaffinity(0)))
    if device == "cuda":
        workers = min(workers, torch.cuda.mem_get_info()[0] // WORKER_BYTES)
    if workers < 3:
        return
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        futures = [pool.submit(_compile, *job) for job in jobs]
    for job, future in zip(jobs, futures, strict=True):
        if error := future.exception():
            print(f"{job[1]} will be compiled later: {error!r:.200}", file=sys.stderr)
    # The workers chose launch shapes while sharing the GPU. Have them chosen again in quiet.
    for choice in CACHE.rglob("*.best_config"):
        choice.unlink()
