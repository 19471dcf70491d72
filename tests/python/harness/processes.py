"""Runs Python in a new process that can import what this one can."""

import os
import subprocess
import sys
from pathlib import Path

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
