"""The GPU waits for launches, and the input pipeline keeps the CPU's threads busy. Give the GPU threads of its own.

TensorFlow launches kernels from the same threads that run ops on the CPU, so a launch can wait behind those.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfscope.analyzers.facts import Job
from tfscope.analyzers.rules import Advice, Blocker, Change, Example, Priority, Rule, Search, gains
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.rules.change import set_variables
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.gpu import LaunchWaits

VARIABLE = "TF_GPU_THREAD_MODE"
_OWN_THREADS = set_variables(**{VARIABLE: "gpu_private"})
# A pipeline competes with launches if it keeps this many cores busy.
COMPETING_CORES = 1.0


def _pipeline_competes(job: Job) -> bool:
    return job.work.pipeline_s > COMPETING_CORES * job.work.wall_s


def advise(waits: LaunchWaits) -> Advice | None:
    if not _pipeline_competes(waits.job):
        return None
    return Advice(fix=f"Time it with {_OWN_THREADS.name}.", effect=AtStake(waits.cost_s, doubtful=True))


def _changes(job: Job) -> Iterator[Change]:
    if job.survey.accelerators:
        yield _OWN_THREADS


def _gain(job: Job) -> float:
    return gains.share_of(job, "framework") * (0.3 if _pipeline_competes(job) else 0.1)


RULE = Rule(
    id="gpu-threads",
    title="Launches share their threads with other work",
    why=__doc__,
    finding="gpu-threads",
    symptoms=(LaunchWaits,),
    priority=Priority.GENERAL,
    results="identical",
    blockers=(
        OTHER_BACKEND,
        Blocker("The job runs on the CPU.", lambda job: job.on_cpu),
        Blocker(f"{VARIABLE} is already set.", lambda job: VARIABLE in job.work.process.environment),
    ),
    search=Search(changes=_changes, gain=_gain),
    advise=advise,
    edit=lambda _: _OWN_THREADS,
    example=Example(
        needs="a GPU",
        language="sh",
        before="python train.py",
        after="TF_GPU_THREAD_MODE=gpu_private python train.py",
    ),
)
