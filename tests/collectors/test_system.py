import json
import os
import time

import pytest

from tests.processes import script
from tfscope.collectors.probe.cgroup import Cgroup
from tfscope.collectors.process.system import SystemCounters, describe, rank_of


def test_a_description_holds_allow_listed_variables_and_the_true_start(tmp_path):
    before_ns = time.time_ns()
    source = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(); input()"
    with script(tmp_path, source, env={"AWS_SECRET": "x", "OMP_NUM_THREADS": "3", "PMI_RANK": "5"}) as job:
        spawned_ns = time.time_ns()
        job.stdout.readline()
        process, attached = describe(job.pid, "run"), describe(job.pid, "attach")
    assert "AWS_SECRET" not in process.environment
    assert (process.environment["OMP_NUM_THREADS"], process.rank, process.command[-1][-6:]) == ("3", 5, "job.py")
    assert process.cores <= 1
    assert before_ns - 11e6 <= process.start_ns <= spawned_ns + 1e6 and spawned_ns < attached.start_ns


def tf_config(kind, index):
    return json.dumps({"cluster": {"chief": ["a"], "worker": ["b", "c"]}, "task": {"type": kind, "index": index}})


@pytest.mark.parametrize(
    ("environment", "rank"),
    [
        ({}, None),
        ({"OMPI_COMM_WORLD_RANK": "3", "SLURM_PROCID": "0"}, 3),
        ({"SLURM_PROCID": "2", "SLURM_NTASKS": "4"}, 2),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "1"}, None),
        ({"TF_CONFIG": tf_config("chief", 0)}, 0),
        ({"TF_CONFIG": tf_config("worker", 1)}, 2),
        ({"TF_CONFIG": tf_config("evaluator", 0)}, None),
        ({"TF_CONFIG": "[oops"}, None),
    ],
)
def test_the_rank_comes_from_the_innermost_launcher(environment, rank):
    assert rank_of(environment) == rank


def test_counters_include_children_whether_they_have_ended_or_not(tmp_path):
    source = """
        import os, time
        def burn():
            while time.process_time() < 0.2: pass
            with open("/dev/zero", "rb") as zeros: zeros.read(20_000_000)
        print(); input()
        if not os.fork(): burn(); os._exit(0)
        os.wait()
        if not os.fork(): burn(); print(); input(); os._exit(0)
        os.wait()
    """
    with script(tmp_path, source) as job:
        job.stdout.readline()
        before = SystemCounters(job.pid).poll()
        print(file=job.stdin, flush=True)
        job.stdout.readline()
        counters = SystemCounters(job.pid)
        after = counters.poll()
        job.communicate("\n")
    grew = {name: after.series(name)[1][0] - before.series(name)[1][0] for name in before.name}
    assert 0.35 < grew["cpu.process_s"] <= 2 * grew["cpu.machine_busy_s"]
    assert 40e6 <= grew["io.read_chars"] < 41e6
    assert 0 < after.series("memory.available_bytes")[1][0] <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert len(counters.poll()) == 0


V2 = {
    "pod/cpu.max": "150000 100000",
    "pod/job/cpu.max": "max 100000",
    "pod/cpu.stat": "usage_usec 9\nthrottled_usec 2500000",
    "pod/job/memory.max": "1000",
    "pod/job/memory.current": "900",
    "pod/job/memory.stat": "inactive_file 200\nactive_file 100",
}
V1_IN_A_CONTAINER = {
    "cpu,cpuacct/cpu.cfs_quota_us": "75000",
    "cpu,cpuacct/cpu.cfs_period_us": "50000",
    "cpu,cpuacct/cpu.stat": "throttled_time 2500000000",
    "memory/memory.limit_in_bytes": "1000",
    "memory/memory.usage_in_bytes": "900",
    "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 300",
}


@pytest.mark.parametrize(
    ("membership", "files"), [("0::/pod/job", V2), ("4:memory:/docker/1\n3:cpu,cpuacct:/docker/1", V1_IN_A_CONTAINER)]
)
def test_the_tightest_cgroup_limit_binds(tmp_path, membership, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    cgroup = Cgroup(membership, tmp_path)
    assert (cgroup.cores, cgroup.throttled_s(), cgroup.memory_bytes, cgroup.available_bytes()) == (1.5, 2.5, 1000, 400)


@pytest.mark.parametrize(
    ("slurm", "rank"),
    [
        ({"PROCID": "0"}, None),
        ({"PROCID": "0", "NTASKS": "4"}, None),
        ({"PROCID": "0", "NTASKS": "4", "STEP_ID": "0", "STEP_NUM_TASKS": "1"}, None),
        ({"PROCID": "0", "NTASKS": "4", "STEP_ID": "0", "STEP_NUM_TASKS": "4"}, 0),
        ({"PROCID": "3", "NTASKS": "4", "STEP_ID": "0"}, 3),
    ],
)
def test_only_a_task_that_srun_started_beside_others_is_a_rank(slurm, rank):
    assert rank_of({f"SLURM_{name}": value for name, value in {"JOB_ID": "7", **slurm}.items()}) == rank
