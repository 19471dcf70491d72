"""The CPU's kernels fit the small stacks of musl's threads and of many servers'."""

from harness import processes

STEPS = """
import threading, torch, lossops
from harness import calls
from table import FORMS

def steps():
    for op, form in FORMS:
        for dtype in (torch.float32, torch.float64):
            for call in op.with_hints(calls.cast(op.example("cpu", 70, 200, form), dtype)):
                calls.usual_step(op, call)
    print("done")

torch.set_num_threads(1)
threading.stack_size(128 * 1024)
thread = threading.Thread(target=steps)
thread.start()
thread.join()
"""


def test_every_step_runs_on_a_thread_with_128_kib_of_stack():
    assert "done" in processes.python("-c", STEPS).stdout
