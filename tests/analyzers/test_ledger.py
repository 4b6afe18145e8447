"""The ledger, phases and findings of jobs whose every second is known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.built import FILE, READING, SAVE, Job, steady
from tfscope.analyzers.job.analysis import analyze
from tfscope.analyzers.ledger.extrapolation import Evidence, Traced, borrowed, call_mix, gap_mix
from tfscope.analyzers.timeline import Blame, covered, union
from tfscope.recording.notes import Pause, Process, Site
from tfscope.recording.ownership import library_of
from tfscope.recording.tables import CallFlag, Counters
from tfscope.report.findings import Where

HOST, COMPUTE, INPUT = Blame("host"), Blame("compute"), Blame("input", Where(stage="Map"))


def nonzero(ledger):
    return {category: round(seconds, 6) for category, seconds in ledger.items() if seconds > 1e-9}


def test_start_up_warm_up_and_shutdown_stay_out_of_the_ledger():
    job = Job()
    job.python(5, caller=2)
    for epoch in (1, 2):
        for index in range(10):
            job.step(2 if (epoch, index) == (1, 0) else 0.01, epoch, index)
            job.python(0.03)
        job.python(1, "mine", line=5, caller=18)
    job.python(2, "export", line=7, caller=30)
    report = job.report()
    walls = {name: round(phase.wall_s, 6) for name, phase in report.phases.items()}
    assert walls == {"startup": 5, "warmup": 2.03, "train": 0.76, "eval": 0, "between_epochs": 2, "shutdown": 2}
    assert nonzero(report.ledger) == {"host": 2.57, "compute": 0.19}
    assert [(epoch.index, epoch.steps, round(epoch.wall_s, 6)) for epoch in report.epochs] == [
        (1, 10, 1.36),
        (2, 10, 1.4),
    ]
    assert (report.steps.count, report.steps.max_ms) == (20, pytest.approx(40))
    assert report.throughput.examples_per_s == pytest.approx(32 / 0.04)
    assert (report.findings[0].where.function, report.findings[0].phase) == ("mine", "between_epochs")


def test_throughput_counts_a_step_that_the_probe_held_up_but_not_the_hold_up():
    job = Job()
    for index in range(22):
        job.step(1.0 if index == 10 else 0.1)
        if index == 10:
            job.rank.add(Pause(job.now_ns, job.now_ns + 10**9))
            job.now_ns += 10**9
    report = job.report()
    assert report.steps.max_ms == pytest.approx(100)
    assert report.throughput.steps_per_s == pytest.approx(21 / 3.0)


def test_a_faster_device_is_bounded_by_the_rest_of_the_step():
    bounds = steady().report().what_if
    assert (bounds["infinite_device"], bounds["device_2x"]) == (pytest.approx(4 / 3), pytest.approx(8 / 7))
    assert bounds["no_host_work"] == pytest.approx(4)


def test_overlapping_host_work_gains_nothing_when_the_cores_are_full():
    recording = steady().recording()
    recording.ranks[0].counters = Counters.of(time_ns=[10**9, 5 * 10**9], name="cpu.process_s", value=[0, 16])
    assert analyze(recording).what_if["host_overlapped"] == pytest.approx(1)


def test_only_the_extra_time_of_a_retraced_call_is_compilation():
    job = Job()
    for step in range(50):
        job.step(*([0.21] if step % 10 == 5 else [0.01]), flags=CallFlag.TRACED if step % 10 == 5 else 0)
    report = job.report()
    assert nonzero(report.ledger) == {"compile": 1.0, "compute": 0.49}
    assert (report.findings[0].id, report.findings[0].where.function) == ("retracing", "train_step")


def test_checkpoints_are_io_and_sleeps_are_blocked():
    job = Job()
    for _ in range(11):
        job.step(0.01)
        job.call(0.05, SAVE)
        job.python(0.02, library="sleep")
    assert nonzero(job.report().ledger) == {"compute": 0.1, "io": 0.5, "blocked": 0.2}


def test_a_step_that_reads_its_own_input_is_unattributed_without_a_trace():
    job = Job()
    for _ in range(20):
        job.step(0.05, site=READING)
    report = job.report()
    assert (report.verdict.category, report.what_if["infinite_device"]) == ("unattributed", None)
    assert any("needs a trace window" in warning for warning in report.warnings)


def test_host_time_beside_an_untraced_gpu_is_no_problem():
    job = Job(asynchronous=True)
    for _ in range(50):
        job.step(0.001)
        job.python(0.04)
    [finding] = job.report().findings
    assert (finding.id, finding.severity, finding.saving_s.low) == ("host-numpy", "info", 0)


def test_a_long_start_up_gets_a_finding_of_its_own():
    job = Job()
    job.python(60, "load", library="pandas", caller=2)
    for _ in range(100):
        job.step(0.5)
    [finding] = job.report().findings
    assert (finding.id, finding.where.function, finding.seconds) == ("slow-startup", "load", pytest.approx(60))


def test_a_long_import_is_not_something_to_precompute():
    job = Job()
    job.spend(60, [(FILE, 1, "<module>"), ("<frozen importlib._bootstrap>", 1176, "_find_and_load")])
    for _ in range(100):
        job.step(0.5)
    [finding] = job.report().findings
    assert (finding.id, finding.severity, finding.saving_s) == ("slow-startup", "info", None)
    assert "importtime" in finding.fix


@pytest.mark.parametrize(
    ("counters", "finding"),
    [
        ({"cpu.process_s": 4, "cpu.throttled_s": 2}, "cpu-quota"),
        ({"memory.swap_bytes": 1e9, "memory.major_faults": 10_000}, "swapping"),
        ({"cpu.process_s": 4, "cpu.machine_busy_s": 14, "cpu.runqueue_wait_s": 3}, "busy-machine"),
        ({"cpu.process_s": 18, "cpu.machine_busy_s": 18, "cpu.runqueue_wait_s": 200}, "too-many-threads"),
    ],
)
def test_counters_raise_their_findings_only_when_they_move(counters, finding):
    for factor in (0, 1):
        recording = steady().recording()
        rows = [
            (ns, name, -1, value * factor * (ns > 10**9))
            for name, value in counters.items()
            for ns in (10**9, 5 * 10**9)
        ]
        recording.ranks[0].counters = Counters.from_rows(rows)
        assert (finding in [each.id for each in analyze(recording).findings]) == bool(factor)


def test_a_windows_split_goes_only_to_calls_that_resemble_it():
    site, evidence = Site(0, "train", "f", reads_input=True), Evidence(False, False, {})
    usual, spike = Traced(10, {COMPUTE: 0.01}), Traced(1, {COMPUTE: 0.01, INPUT: 1.99})
    assert call_mix(site, Where(), 0.012, [usual, spike], evidence) == {COMPUTE: 1}
    assert call_mix(site, Where(), 1.5, [usual, spike], evidence)[INPUT] > 0.99
    assert call_mix(site, Where(), 2.0, [usual], evidence)[Blame("unattributed")] == pytest.approx(0.995)


def test_host_work_costs_only_what_outlasts_the_queued_kernels():
    traced, evidence = [Traced(10, {COMPUTE: 0.04})], Evidence(True, False, {})
    assert gap_mix({HOST: 1}, 0.04, traced, evidence) == {COMPUTE: 1}
    assert gap_mix({HOST: 1}, 4.0, traced, evidence)[HOST] == pytest.approx(0.99)


@pytest.mark.parametrize(
    ("file", "own", "library"),
    [
        ("/home/a/train.py", (), None),
        ("/env/lib/python3.10/site-packages/rasa/nlu/diet.py", (), None),
        ("/env/lib/python3.10/site-packages/rasa/nlu/diet.py", ("mine",), "rasa"),
        ("/env/lib/python3.10/site-packages/keras/src/trainer.py", (), "tensorflow"),
        ("/env/lib/python3.10/site-packages/keras/src/trainer.py", ("keras",), None),
        ("C:\\Python\\Lib\\site-packages\\numpy\\core.py", (), "numpy"),
        ("/usr/lib/python3.11/threading.py", (), "stdlib"),
    ],
)
def test_whose_code_a_file_is(file, own, library):
    assert library_of(file, own) == library


INTERVALS = st.lists(st.tuples(st.integers(0, 60), st.integers(0, 15)), min_size=1, max_size=12)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(INTERVALS, INTERVALS)
def test_coverage_agrees_with_counting_instants(intervals, queries):
    instants = {instant for start, length in intervals for instant in range(start, start + length)}
    (starts, lengths), (query_starts, query_lengths) = np.array(intervals).T, np.array(queries).T
    found = covered(*union(starts, starts + lengths), query_starts, query_starts + query_lengths)
    assert found.tolist() == [len(instants & set(range(start, start + length))) for start, length in queries]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.tuples(st.sampled_from(["train", "eval", "python", "save"]), st.floats(1e-5, 3)), max_size=25))
def test_whatever_a_job_does_every_instant_is_counted_once(actions):
    job = Job()
    for action, seconds in actions:
        if action in ("train", "eval"):
            job.step(seconds, kind=action == "eval")
        else:
            job.python(seconds) if action == "python" else job.call(seconds, SAVE)
    report = job.report()
    clock_s = sum(seconds for _, seconds in actions)
    assert sum(sum(phase.ledger.values()) for phase in report.phases.values()) == pytest.approx(clock_s, abs=1e-6)
    assert sum(phase.ledger["io"] for phase in report.phases.values()) == pytest.approx(
        sum(seconds for action, seconds in actions if action == "save"), abs=1e-6
    )
    assert min(report.ledger.values()) >= 0 and sum(report.ledger.values()) <= clock_s + 1e-6


PACKAGES = "/env/lib/python3.11/site-packages"


@pytest.mark.parametrize(
    ("below", "category"),
    [
        ((f"{PACKAGES}/tensorflow/python/ops/gen_dataset_ops.py", 1, "iterator_get_next"), "input"),
        ((FILE, 3, "batches"), "host"),
        ((f"{PACKAGES}/tqdm/std.py", 1, "refresh"), "io"),
    ],
)
def test_a_progress_bar_is_blamed_only_for_drawing_itself(below, category):
    job = Job()
    job.rank.add(Process(7, mode="passive"))
    job.spend(1, [(FILE, 11, "main"), (f"{PACKAGES}/tqdm/std.py", 1, "__iter__"), below])
    assert job.report().ledger[category] == pytest.approx(1)


@pytest.mark.parametrize(("text", "apart"), [("reload(x)", True), ("y = load (x)", False), ("self.load(x)", False)])
def test_a_line_goes_with_a_costlier_function_only_if_it_calls_that_one(text, apart):
    job = Job()
    for _ in range(20):
        job.step(0.01)
        job.python(0.2, "load", line=3)
        job.python(0.1, "other", line=7, text=text)
    assert [each.where.function for each in job.report().findings] == ["load", *["other"] * apart]


@pytest.mark.parametrize(("hook", "id"), [("on_train_batch_end", "slow-callback"), ("on_epoch_end", "host-python")])
def test_a_callback_runs_on_every_batch_only_if_a_batch_hook_calls_it(hook, id):
    job, callbacks = Job(), f"{PACKAGES}/keras/src/callbacks/callback_list.py"
    for _ in range(20):
        job.step(0.01)
        job.spend(0.001, [(FILE, 11, "main"), (callbacks, 1, "on_train_batch_end")])
        job.spend(0.2, [(FILE, 11, "main"), (callbacks, 2, hook), (FILE, 3, "mine")])
    assert job.report().findings[0].id == id


def test_a_model_that_was_never_traced_has_the_dispatch_of_a_like_one_and_none_of_its_ops():
    first, second = Site(0, "train", "f"), Site(1, "train", "f")
    seen = {first: [Traced(9, {Blame("compute", Where(op="a:MatMul")): 0.006, Blame("framework"): 0.002})]}
    here = Where("train.py", 9)
    mix = call_mix(second, here, 0.008, borrowed(second, 0.008, seen), Evidence(False, True, {}))
    assert mix == pytest.approx({COMPUTE: 0.75, Blame("framework", here): 0.25})
    assert borrowed(second, 0.5, seen) == []
