"""Real jobs of several ranks, however they are launched, give one report."""

import contextlib
import json
import os
import shutil
import socket
import sys

import pytest

from tests.processes import started
from tests.recorded import JOBS, analyzed, tfscope
from tests.saved import write

pytestmark = pytest.mark.slow

RUN = (sys.executable, "-m", "tfscope", "run", "-q")
MPIRUN = ("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-np", "2")
needs_mpi = pytest.mark.skipif(not shutil.which("ompi_info"), reason="Open MPI is not installed")
# Rank 0 takes batches of 10 and rank 1 batches of 20, which shows whose figures are whose.
JOB = """
import json, os, sys, time, tfscope
if "LATE_CONFIG" in os.environ:
    os.environ["TF_CONFIG"] = os.environ["LATE_CONFIG"]
rank = int(os.environ.get("OMPI_COMM_WORLD_RANK") or sys.argv[1])
began = time.time()
for _ in range(30):
    with tfscope.step(batch_size=10 + 10 * rank):
        time.sleep(0.02)
with open(f"{__file__}.seconds-{rank}", "w") as stopwatch:
    stopwatch.write(str(time.time() - began))
"""


def config(rank, ports=(1, 2)):
    workers = [f"127.0.0.1:{port}" for port in ports]
    return json.dumps({"cluster": {"worker": workers}, "task": {"type": "worker", "index": rank}})


def check_two_ranks(recording):
    report = analyzed(recording)
    ranks = report["ranks"]
    assert [(r["rank"], r["throughput"]["batch_size"], r["steps"]["count"]) for r in ranks] == [
        (0, 10, 30),
        (1, 20, 30),
    ]
    assert report["throughput"]["examples_per_s"] == pytest.approx(
        sum(r["throughput"]["examples_per_s"] for r in ranks)
    )
    for rank in ranks:
        # However busy the machine, the ledger has the sleep of each step but the first, and nothing outside the loop.
        stopwatch_s = float((recording.parent / f"job.py.seconds-{rank['rank']}").read_text())
        assert 29 * 0.02 <= sum(rank["ledger"].values()) <= stopwatch_s


def run_together(*commands):
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(started(*command, env=env)) for command, env in commands]
        assert [process.wait() for process in processes] == [0] * len(commands)


@needs_mpi
def test_tfscope_around_mpirun(tmp_path):
    done = tfscope("run", "-o", tmp_path / "run", "--", *MPIRUN, sys.executable, write(tmp_path / "job.py", JOB))
    assert done.returncode == 0 and "2 ranks" in done.stderr
    check_two_ranks(tmp_path / "run")


@needs_mpi
def test_mpirun_around_tfscope(tmp_path):
    run_together(((*MPIRUN, *RUN, "-o", tmp_path / "run", "--", sys.executable, write(tmp_path / "job.py", JOB)), {}))
    check_two_ranks(tmp_path / "run")


@pytest.mark.parametrize(
    "environment",
    [lambda rank: {"TF_CONFIG": config(rank)}, lambda rank: {"SLURM_PROCID": str(rank), "SLURM_NTASKS": "2"}],
    ids=["TF_CONFIG", "Slurm"],
)
def test_ranks_that_each_have_a_tfscope_share_a_recording(tmp_path, environment):
    job = (*RUN, "-o", tmp_path / "run", "--", sys.executable, write(tmp_path / "job.py", JOB))
    run_together(*(((*job, rank), environment(rank)) for rank in (1, 0)))
    check_two_ranks(tmp_path / "run")


def test_scripts_that_set_tf_config_themselves_with_a_recording_each(tmp_path):
    job = ("--", sys.executable, write(tmp_path / "job.py", JOB))
    run_together(
        *(
            ((*RUN, "-o", tmp_path / "runs" / name, *job, rank), {"LATE_CONFIG": config(rank)})
            for rank, name in enumerate("ba")
        )
    )
    check_two_ranks(tmp_path / "runs")


@pytest.mark.slow
def test_a_multi_worker_jobs_straggler_is_named_with_its_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        ports = one.getsockname()[1], other.getsockname()[1]
    script = JOBS / "two_workers.py"
    job = (*RUN, "-o", tmp_path / "run", "--", sys.executable, script)
    run_together(*((job, {"TF_CONFIG": config(rank, ports), "no_proxy": "127.0.0.1"}) for rank in (0, 1)))
    report = analyzed(tmp_path / "run")
    planted = next(number for number, line in enumerate(script.read_text().splitlines(), 1) if "# planted" in line)
    where = next(finding["where"] for finding in report["findings"] if finding["id"] == "straggler")
    assert (where["rank"], os.path.basename(where["file"]), where["line"]) == (1, script.name, planted)
    waiting, late = (rank["ledger"] for rank in report["ranks"])
    assert waiting["communication"] > late["communication"] and late["host"] > waiting["host"]


def test_a_rank_that_ends_before_its_recorder_has_loaded_keeps_its_number_command_and_variables(tmp_path):
    from tfscope.live.launch import Launch
    from tfscope.storage import store

    command = [sys.executable, "-c", "pass", "--password"]
    launch = Launch([*command, "hunter22"], tmp_path / "r", environment={"PMI_RANK": "3", "API_TOKEN": "hunter22"})
    launch.job.wait()
    launch.wait()
    [process] = [rank.process for rank in store.read(tmp_path / "r").ranks]
    assert (process.rank, list(process.command[:-1]), process.environment) == (3, command, {"PMI_RANK": "3"})
    assert "hunter22" not in process.command
