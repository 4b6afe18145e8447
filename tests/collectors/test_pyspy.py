import json
import os

import numpy as np
import psutil
import pytest

from tests.processes import eventually, script, started
from tfscope.collectors.process.pyspy import PySpy
from tfscope.collectors.process.pyspy_pace import Pace
from tfscope.collectors.process.pyspy_trace import parse_chrometrace
from tfscope.recording.tables import FrameInterner, Samples

JOB = """
    import json, os, threading, time
    def first(): time.sleep(0.15)
    def second(): time.sleep(0.15)
    def idle(): time.sleep(99)
    def forked(): os.read(parent_gone, 1)
    parent_gone, alive = os.pipe()
    child = os.fork()
    if not child: os.close(alive); forked(); os._exit(0)
    threading.Thread(target=idle, name="waiter", daemon=True).start()
    print(); input()
    spans = []
    for _ in range(20):
        first()
        start = time.time_ns(); second(); spans.append((start, time.time_ns()))
    print(json.dumps({"spans": spans, "thread": threading.get_ident(), "child": child}))
"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    directory, interner, polled = tmp_path_factory.mktemp("spy"), FrameInterner(), []
    with pytest.MonkeyPatch.context() as patch, script(directory, JOB) as job:
        patch.setenv("PATH", "/nowhere")
        job.stdout.readline()
        spy = PySpy(job.pid, directory, interner, budget=0.02, burst_s=60)
        eventually(lambda: polled.append(spy.poll()) or len(polled[-1][0]))
        truth = json.loads(job.communicate("\n")[0])
        polled.append(spy.close())
    samples, frames = Samples.concat([rows for rows, _ in polled]), interner.take()
    names = {thread.name: thread for _, threads in polled for thread in threads if thread.pid == job.pid}
    main = samples[(samples.pid == job.pid) & (samples.thread == truth["thread"])]
    truth["counters"] = spy.counters()
    return {**truth, "samples": samples, "frames": frames, "main": main, "names": names, "directory": directory}


def test_samples_are_on_the_unix_clock(seen):
    """A stack is only ever seen while it exists, so no sighting may fall before its span or after it."""
    rows = seen["main"][seen["frames"].function[seen["main"].frame] == "second"]
    spans = np.array(seen["spans"])
    outside_ns = np.maximum(spans[:, 0] - rows.start_ns[:, None], rows.start_ns[:, None] - spans[:, 1]).min(axis=1)
    delays_ns = rows.start_ns - spans[np.maximum(np.searchsorted(spans[:, 0], rows.start_ns) - 1, 0), 0]
    assert len(rows) >= 10
    assert np.median(outside_ns) <= 0
    assert delays_ns.min() < 30e6


def test_samples_cover_the_run_without_overlaps_up_to_the_exit(seen):
    main = seen["main"][seen["main"].start_ns < seen["spans"][-1][0]]
    assert (main.start_ns[1:] >= main.end_ns[:-1]).all()
    assert (main.end_ns - main.start_ns).sum() > 0.7 * (main.end_ns[-1] - main.start_ns[0])
    assert main.end_ns[-1] >= seen["spans"][-1][0]


def test_idle_threads_and_forked_children_are_seen_with_file_and_line(seen):
    samples, frames = seen["samples"], seen["frames"]

    def places(rows):
        return {(frames.file[frame], frames.line[frame]) for frame in samples.frame[rows]}

    job = str(seen["directory"] / "job.py")
    assert places(samples.thread == seen["names"]["waiter"].id) == {(job, 4)}
    assert (job, 5) in places(samples.pid == seen["child"])
    assert (job, 5) not in places(samples.pid != seen["child"])
    assert os.listdir(seen["directory"]) == ["job.py"]


def test_the_share_of_reads_that_failed_is_a_counter(seen):
    _, [share] = seen["counters"].series("stacks.failed_share")
    assert 0 <= share < 0.5


def test_py_spy_is_out_of_ctrl_cs_reach_and_gone_after_close(tmp_path):
    with script(tmp_path, "print(); input()") as job:
        job.stdout.readline()
        spy = PySpy(job.pid, tmp_path, FrameInterner(), budget=0.02)
        eventually(lambda: len(spy.poll()[0]))
        spies = eventually(lambda: [child for child in psutil.Process().children() if child.name() == "py-spy"])
        assert os.getsid(spies[-1].pid) != os.getsid(0)
        spy.close()
        assert not any(child.is_running() for child in spies)
        assert job.poll() is None


def test_a_process_that_is_not_python_gives_a_reason_and_no_error(tmp_path):
    with started("sleep", "60") as job:
        spy = PySpy(job.pid, tmp_path, FrameInterner(), budget=0.02)
        assert eventually(lambda: spy.failure).startswith("py-spy failed: ")
        assert (len(spy.close()[0]), spy.denied) == (0, False)


def trace(*events):
    keys = ("ph", "ts", "name")
    rows = [dict(zip(keys, e[:3], strict=True), pid=1, tid=7, args={"filename": e[3], "line": 3}) for e in events]
    return json.dumps(rows).encode()


def test_a_torn_stack_is_dropped_like_a_lost_sample():
    interner = FrameInterner()
    data = trace(
        ("B", 0, "Model.main", "a.py"),
        ("B", 10, "f", "x = 1\n"),
        ("E", 20, "f", "x = 1\n"),
        ("B", 20, "g", "a.py"),
        ("E", 50, "g", "a.py"),
        ("E", 50, "Model.main", "a.py"),
    )
    samples, _ = parse_chrometrace(data, interner, 1_000_000)
    assert list(interner.take().function) == ["main", "g"]
    assert (list(samples.start_ns), list(samples.end_ns)) == ([1_000_000, 1_020_000], [1_020_000, 1_050_000])


def test_a_thread_that_ended_is_not_left_on_its_last_line():
    data = trace(("B", 0, "thread (9)", ""), ("B", 0, "f", "a.py"), ("E", 2e6, "f", "a.py"), ("E", 2e6, "", ""))
    samples, _ = parse_chrometrace(data, FrameInterner(), still_running=lambda pid, thread: thread != 9)
    assert list(samples.end_ns) == [10_000_000]


@pytest.mark.parametrize("data", [b"", b"{}", b'[{"ph": "B"', b"[" * 100_000], ids=range(4))
def test_other_files_are_refused(data):
    with pytest.raises(ValueError, match="not a py-spy"):
        parse_chrometrace(data, FrameInterner())


@pytest.mark.parametrize(
    ("budget", "start_s", "sample_s"), [(0.02, 0.05, 8e-4), (0.003, 0.1, 4e-3), (0.02, 0.01, 1e-5)]
)
def test_the_pace_fits_the_budget_however_often_it_is_boosted(budget, start_s, sample_s):
    pace, now, cpu_s, plans = Pace(budget, 4.0, 0.0), 0.0, 0.0, []
    while now < 40_000:
        plans.append(plan := pace.next(now))
        samples = plan.rate_hz * plan.length_s
        pace.measured(start_s, samples * sample_s, samples)
        cpu_s += start_s + samples * sample_s
        now += plan.length_s + plan.rest_s
        pace.boost(now)
    assert plans[0].rate_hz == 100
    assert cpu_s / now < 1.15 * budget
    assert budget < 0.02 or not any(plan.rest_s for plan in plans)
