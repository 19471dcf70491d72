"""Runs Python in a new process that can import what this one can."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import torch.distributed as dist

TESTS = Path(__file__).resolve().parents[1]


def environment(**extra):
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    package = Path(sys.modules["lossops"].__file__).parents[1]
    path = [str(TESTS), str(package), *filter(None, inherited)]
    return os.environ | {"PYTHONPATH": os.pathsep.join(path)} | extra


def python(*arguments, check=True, **variables):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=environment(**variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
        check=False,
    )
    assert not check or done.returncode == 0, done.stdout[-6000:]
    return done


def be_a_rank(ranks, work):
    """The main function of a script for `run_ranks`: saves what `work(rank)` returns."""
    rank, folder = int(sys.argv[1]), Path(sys.argv[2])
    dist.init_process_group("gloo", f"file://{folder / 'store'}", world_size=ranks, rank=rank)
    torch.save(work(rank), folder / f"{rank}.pt")
    dist.destroy_process_group()


def run_ranks(script, ranks, folder):
    """Runs the ranks side by side and returns what each saved in the folder."""

    def run(rank):
        return python(TESTS / script, rank, folder, check=False, GLOO_SOCKET_IFNAME="lo")

    with ThreadPoolExecutor(ranks) as pool:
        ended = list(pool.map(run, range(ranks)))
    # One rank's failure takes the others with it, so all are shown.
    reports = (f"exit {x.returncode}\n{x.stdout[-3000:]}" for x in ended)
    assert not any(x.returncode for x in ended), "\n".join(reports)
    return [torch.load(folder / f"{rank}.pt") for rank in range(ranks)]
