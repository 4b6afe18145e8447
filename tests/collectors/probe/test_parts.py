"""The probe's parts that need no TensorFlow."""

import ast
import dataclasses
import os
import sys
import types
from unittest import mock

import numpy as np
import pytest

from tfscope.collectors.mailbox import PROBE
from tfscope.collectors.mailbox.deliveries import RECORDS
from tfscope.collectors.probe import arguments, memory, profiler_logs, records
from tfscope.collectors.probe.backend_hooks import BackendHooks
from tfscope.collectors.probe.bytecode import loops_of
from tfscope.collectors.probe.choices import Choices
from tfscope.collectors.probe.hooks import HOOKS
from tfscope.collectors.probe.keras_hooks import KerasHooks
from tfscope.collectors.probe.schedule import Schedule
from tfscope.collectors.probe.tf_hooks import TensorFlowHooks

NESTED = """\
for epoch in range(3):
    done = 0
    while done < 5:
        if done == 2:
            continue
        for number, (x, y) in enumerate(data):
            x = x + 1
        done += 1
"""


def test_the_probe_is_standard_library_python_3_7():
    for path in PROBE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 7))):
            absolute = isinstance(node, ast.ImportFrom) and not node.level
            names = [node.module] if absolute else [n.name for n in node.names] if isinstance(node, ast.Import) else []
            assert {name.partition(".")[0] for name in names} <= sys.stdlib_module_names, path


def test_loops_and_their_counters_are_read_from_bytecode():
    loops = loops_of(compile(NESTED, "job.py", "exec"))
    assert [loop.counters for loop in loops] == [("epoch",), ("done",), ("number", "y")]
    assert [(loop.first_line, loop.last_line) for loop in loops] == [(1, 8), (3, 8), (6, 7)]


@pytest.mark.parametrize(
    ("inputs", "size"),
    [
        ((np.ones((8, 3)), np.ones(8)), 8),
        ({"a": np.ones((8, 3)), "b": [np.ones(8)], "table": np.ones((500, 2)), "rate": np.float32(1)}, 8),
        ((np.ones((8, 3)), np.ones(5)), 0),
        ((3, "x"), 0),
    ],
)
def test_the_batch_size_is_the_leading_dimension_that_most_inputs_share(inputs, size):
    assert arguments.batch_size(arguments.shapes(inputs)) == size


def test_a_retrace_is_explained_without_the_arguments_value():
    function = types.SimpleNamespace(_python_function=lambda x, rate: None)
    first, second = (arguments.signature(function, (np.ones(2), rate), {}) for rate in (0.125, 0.25))
    assert arguments.difference(first, second) == ("python_value", "rate", "float", "float")


def test_every_record_is_a_note_with_those_fields():
    for record, name in records.NAMES.items():
        assert set(record._fields) <= {field.name for field in dataclasses.fields(RECORDS[name])}, name


def test_every_hook_has_a_reason_and_one_observer():
    journal = mock.Mock()
    observers = TensorFlowHooks(journal, None), KerasHooks(journal, None), BackendHooks(journal, None), Choices()
    assert [sum(hasattr(each, hook.observer) for each in observers) for hook in HOOKS] == [1] * len(HOOKS)
    assert all(hook.reason.endswith(".") for hook in HOOKS)


def test_a_window_gets_less_memory_near_the_jobs_limit(monkeypatch):
    allowed = []
    for room_mb in (4000, 400, 40):
        monkeypatch.setattr(memory.Cgroup, "available_bytes", lambda _, room_mb=room_mb: room_mb * memory.MB)
        monkeypatch.setattr(memory, "read_fields", lambda _: {"MemAvailable": 2**30})
        allowed.append(memory.Budget(memory.Headroom().room(), memory.Level(0, 0), 0).allowance / memory.MB)
    assert allowed == [200, 100, 10]


def traced_steps(seconds, per_epoch=10**9, cost_s=0.002):
    """Which steps a Schedule traces, and what the pauses come to."""
    schedule, now_s, open_for, traced, paused_s = Schedule(0.005, 0.5), 1.0, None, [], 0.0
    for step, length_s in enumerate(seconds):
        index = step % per_epoch
        if open_for is None and (reason := schedule.reason_to_open(0, index, now_s)):
            schedule.opened(reason, 0, now_s)
            open_for = 0
        elif open_for is not None and schedule.should_close(0, index, now_s):
            schedule.closed(cost_s * open_for, now_s)
            paused_s, open_for = paused_s + cost_s * open_for, None
        if open_for is not None:
            open_for += 1
            traced.append(step)
        schedule.observe(0, index, length_s, open_for is not None)
        now_s += length_s
    return set(traced), paused_s


def test_both_slow_and_fast_stretches_are_traced():
    traced, _ = traced_steps([0.02 if step // 100 % 2 else 0.016 for step in range(1000)])
    assert {step // 100 % 2 for step in traced} == {0, 1}


def test_a_recurring_spike_is_traced_however_long_it_lasts():
    traced, _ = traced_steps([30.0 if step % 70 == 69 else 0.01 for step in range(700)])
    assert any(step % 70 == 69 for step in traced)


def test_the_start_of_an_epoch_is_traced():
    assert 100 in traced_steps([0.01] * 300, per_epoch=100)[0]


def test_windows_keep_to_their_budget_on_a_job_that_never_settles():
    seconds = np.repeat(np.random.default_rng(0).uniform(0.005, 0.05, 2000), 30)
    assert 0 < traced_steps(seconds.tolist())[1] < 0.005 * seconds.sum()


def test_only_the_profilers_own_lines_are_filtered_out_of_stderr(tmp_path, capfd):
    with profiler_logs._filtered(str(tmp_path)):
        os.write(2, b"I0000 00:00:17.4 56 profiler_session.cc:134] Profiler session collecting data.\nthe job's own\n")
    os.write(2, b"later\n")
    assert capfd.readouterr().err == "the job's own\nlater\n"
