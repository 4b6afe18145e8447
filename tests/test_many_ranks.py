"""Saved traces of many ranks: which files are ranks, the straggler, clocks, and where the work is done."""

import io
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pytest import approx

from tests import saved, xplanes
from tests.processes import eventually, started
from tests.recorded import tfscope
from tests.saved import report, said, write
from tfscope.analyzers.job.analysis import analyze
from tfscope.recording import InputError
from tfscope.render.summary import print_summary
from tfscope.report.options import Options
from tfscope.storage.load import load
from tfscope.storage.reduce import POOL_FROM_UNITS, report_on

START_NS = 1_700_000_000 * 10**9


def rank_trace(path, host, late_us=0, clock_ns=0, op="dense/MatMul:MatMul", step_us=1000):
    """Steps of Python for `late_us`, 300 µs of compute, and a collective that ends when the step does."""
    job = xplanes.Job()
    job.space.hostnames.append(host)
    job.plane("Task Environment", profile_start_time=START_NS + clock_ns)
    for start in range(0, 20 * step_us, step_us):
        job.marker(start + late_us, step_us - late_us)
        run = job.call(start + late_us, step_us - late_us)
        job.op(run, op, start + late_us, 300)
        job.op(run, "CollectiveReduceV2:CollectiveReduceV2", start + late_us + 300, step_us - late_us - 300)
    path.parent.mkdir(parents=True, exist_ok=True)
    return job.save(path)


def cluster_traces(directory, ranks, late=2):
    for rank in range(ranks):
        path = directory / f"rank{rank}" / "host.xplane.pb"
        rank_trace(path, f"node{rank}", late_us=600 * (rank == late), clock_ns=rank * 10**9)
    return directory


def test_the_straggler_is_named_across_clocks_that_disagree(tmp_path):
    result = report(cluster_traces(tmp_path, 4))
    assert [rank.clock_offset_s for rank in result.ranks] == approx([0, 1, 2, 3])
    waits = [rank.ledger["communication"] / rank.wall_s for rank in result.ranks]
    assert waits == approx([0.7, 0.7, 0.1, 0.7], abs=0.01)
    assert result.ledger["communication"] / result.wall_s == approx(0.55, abs=0.01)
    finding = result.findings[0]
    assert (finding.id, finding.where.rank, finding.share) == ("straggler", 2, approx(0.6, abs=0.01))
    assert "extra time is host" in finding.evidence and "0.6 ms after" in finding.evidence


def test_ranks_that_keep_pace_have_no_straggler(tmp_path):
    assert "straggler" not in [finding.id for finding in report(cluster_traces(tmp_path, 3, late=None)).findings]


def test_the_hosts_of_one_capture_are_ranks_and_the_report_says_which_is_which(tmp_path):
    for host in "ab":
        rank_trace(tmp_path / "plugins/profile/run" / f"{host}.xplane.pb", host)
    result = report(tmp_path)
    assert result.throughput.ranks == 2 and said(result, "0 is a.xplane.pb, 1 is b.xplane.pb")


def test_one_hosts_windows_are_one_rank_and_a_copy_counts_once(tmp_path):
    for name, clock_ns in (("first", 0), ("copy", 0), ("second", 10**10)):
        rank_trace(tmp_path / name / "a.xplane.pb", "a", clock_ns=clock_ns)
    result = report(tmp_path)
    assert (result.throughput.ranks, result.steps.count) == (1, 40)


@pytest.mark.parametrize("host", "ab")
def test_a_trace_of_another_model_is_neither_a_rank_nor_a_window(tmp_path, host):
    xplanes.gpu_job(steps=3).save(write(tmp_path / "one" / "a.xplane.pb", ""))
    other = xplanes.Job()
    other.op(other.call(0, 100), "lstm/Tanh:Tanh", 0, 90)
    other.save(write(tmp_path / "two" / f"{host}.xplane.pb", ""))
    result = report(tmp_path)
    assert (result.throughput.ranks, result.steps.count) == (1, 3)
    assert said(result, f"two/{host}.xplane.pb")


def test_a_log_for_each_rank(tmp_path):
    for rank, rate in enumerate((10, 12, 11)):
        write(tmp_path / f"worker-{rank}.log", saved.estimator_log([rate] * 3, batch=2))
    speed = report(tmp_path).throughput
    assert (speed.ranks, speed.steps_per_s, speed.examples_per_s) == approx((3, 11, 66))


def test_local_cores_give_what_one_process_does(tmp_path):
    cluster_traces(tmp_path, POOL_FROM_UNITS)
    assert report(tmp_path) == analyze(load([tmp_path]))


def test_a_pipe_gets_lines_of_100_columns_with_no_word_cut_and_no_trailing_space(tmp_path):
    result, out = report(cluster_traces(tmp_path, 3), write(tmp_path / "\x1b[2J.txt", "")), io.StringIO()
    print_summary(result, None, out)
    lines = out.getvalue().splitlines()
    assert lines[0] == result.verdict.summary and result.findings[0].evidence in " ".join(out.getvalue().split())
    assert "host code on rank 2." in lines[0]
    assert all(len(line) <= 100 or len(line.split()) == 1 for line in lines[1:])
    assert all(line == line.rstrip() and "\x1b" not in line for line in lines)


@pytest.mark.parametrize("kind", ["logs", "traces"])
def test_compare_takes_saved_files(tmp_path, kind):
    if kind == "logs":
        rates = [10, 10.1, 9.9, 10.05, 9.95] * 8
        a, b = (write(tmp_path / f"{by}.log", saved.estimator_log([rate / by for rate in rates])) for by in (1, 1.5))
    else:
        a, b = (rank_trace(tmp_path / f"{us}.xplane.pb", "a", late_us=us - 1000, step_us=us) for us in (1000, 1500))
    done = tfscope("compare", a, b, "--json", "--fail-slower", 20)
    result = json.loads(done.stdout)
    assert (done.returncode, result["verdict"], result["ratio"]["estimate"]) == (1, "slower", approx(1.5, rel=0.01))
    assert result["causes"][0]["category"] == ("host" if kind == "traces" else "unattributed")


# Holds a worker inside its first task, and says so, until the test kills it.
STALL = """
import pathlib, time, tfscope.storage.reduce
def stall(unit, **_):
    pathlib.Path({marker!r}).touch()
    time.sleep(300)
tfscope.storage.reduce.load_unit = stall
"""


def test_a_dask_cluster_gives_the_local_report_even_when_a_worker_is_killed(tmp_path):
    pytest.importorskip("distributed")
    traces, dask = cluster_traces(tmp_path / "traces", 8), Path(sys.executable).with_name("dask")
    write(traces / "broken.xplane.pb", (traces / "rank0/host.xplane.pb").read_bytes()[:99])
    expected, contact, marker = report(traces), tmp_path / "scheduler.json", tmp_path / "stalled"
    shared = (
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        contact,
    )
    worker = (dask, "worker", *shared, "--no-nanny", "--nthreads", 1, "--local-directory", tmp_path)
    stall = write(tmp_path / "stall.py", STALL.format(marker=os.fspath(marker)))
    with (
        ThreadPoolExecutor(1) as pool,
        started(dask, "scheduler", "--port", 0, *shared),
        started(*worker, "--preload", stall) as doomed,
        started(*worker),
    ):
        address = json.loads(eventually(lambda: contact.exists() and contact.read_text()))["address"]
        with sys.modules["distributed"].Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        running = pool.submit(report_on, [traces], Options(), address)
        eventually(marker.exists)
        doomed.kill()
        assert running.result(120) == expected
    assert len(expected.ranks) == 8 and said(expected, "broken.xplane.pb")


def test_an_address_that_is_no_scheduler_is_refused(tmp_path):
    pytest.importorskip("distributed")
    with pytest.raises(InputError, match="--scheduler nonsense://"):
        report_on([cluster_traces(tmp_path, 1)], Options(), "nonsense://127.0.0.1")
