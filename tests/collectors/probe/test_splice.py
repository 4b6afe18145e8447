"""The wrapper and the reading of variables, on every interpreter at hand; and whose an exception is."""

import functools
import json
import signal
import subprocess

import pytest

from tests.processes import interpreters
from tests.recorded import JOBS
from tfscope.collectors.mailbox import PROBE
from tfscope.collectors.probe import patches
from tfscope.collectors.probe.guard import Guard, attempt


@pytest.mark.parametrize("python", interpreters())
def test_a_hook_leaves_results_frames_and_variables_as_they_were(python, tmp_path):
    done = subprocess.run([python, "-B", JOBS / "spliced.py", PROBE, tmp_path], capture_output=True, text=True)
    assert done.stdout == "ok\n", done.stderr


def test_a_fault_of_the_probes_own_goes_no_further():
    faults = []
    assert (Guard(faults.append).run(json.loads, "{"), attempt(int, "x")) == (None, None)
    assert [type(fault) for fault in faults] == [json.JSONDecodeError]


def leaving(kind, number, frame):
    del frame
    signal.signal(number, signal.SIG_IGN)
    raise kind


@pytest.mark.parametrize("kind", [ValueError, AttributeError, OSError, SystemExit, KeyboardInterrupt])
def test_what_a_signal_handler_raises_is_the_jobs(kind):
    before = signal.signal(signal.SIGUSR1, functools.partial(leaving, kind))
    try:
        with pytest.raises(kind):
            Guard(pytest.fail).run(attempt, signal.raise_signal, signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_a_method_that_the_job_has_replaced_with_its_own_is_still_found():
    module = {"__name__": "keras.loops"}
    exec("class Callbacks:\n    def on_epoch(self):\n        pass", module)
    original = module["Callbacks"].on_epoch
    module["Callbacks"].on_epoch = lambda self: original(self)
    assert patches._defined(module, "Callbacks.on_epoch") is original
