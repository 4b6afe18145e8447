"""Each op is limited to fewer threads than there are idle cores. Remove the limit.

A limit that was meant for a shared machine, or for repeatable results, leaves cores idle on a machine of the job's own.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfscope.analyzers.facts import Job
from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule, Search, gains
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.rules.change import set_variables
from tfscope.analyzers.rules.edits import SetArgument
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.model import ModelWork

VARIABLE = "TF_NUM_INTRAOP_THREADS"
FUNCTION = "set_intra_op_parallelism_threads"
# From this share the machine's cores are in use anyway.
FULL_SHARE = 0.8


def _limit(job: Job) -> tuple[str, int]:
    """Return what sets the limit and its value, which is 0 for none. The job's own call overrides the variable."""
    choice = job.survey.choice("threads")
    settings = job.work.runtime.settings if job.work.runtime else {}
    in_code = choice.value if choice else settings.get("intra_op_parallelism_threads", "0")
    if in_code.isdecimal() and int(in_code):
        return FUNCTION, int(in_code)
    variable = job.work.process.environment.get(VARIABLE, "")
    return VARIABLE, int(variable) if variable.isdecimal() else 0


def advise(model: ModelWork) -> Advice | None:
    work = model.work
    cores = model.job.cores
    name, threads = _limit(model.job)
    busy_s = work.change("cpu.machine_busy_s")
    if not (model.job.on_cpu and cores and busy_s and 0 < threads <= cores / 2):
        return None
    if busy_s > FULL_SHARE * cores * work.wall_s or work.process.rank is not None:
        return None
    return Advice(
        why=f"{name} limits each op to {threads} of the job's {cores:g} cores, and the rest are idle.",
        fix=f"Remove {name}, so that ops use all the cores.",
        effect=AtStake(model.cost_s * (1 - threads / cores)),
        gist="ops on too few threads",
    )


def changes(job: Job) -> Iterator[Change]:
    cores = int(job.cores or 1)
    name, threads = _limit(job)
    if not 0 < threads < cores:
        return
    if name == VARIABLE:
        yield set_variables(**{VARIABLE: cores})
    elif choice := job.survey.choice("threads"):
        no_limit = SetArgument(choice.place, FUNCTION, "num_threads", "0", position=0)
        yield Change(name="ops on all cores", place=choice.place, edits=(no_limit,))


def edit(model: ModelWork) -> Change:
    return next(changes(model.job), Change(name="ops on all cores"))


RULE = Rule(
    id="all-cores",
    title="Ops on too few threads",
    why=__doc__,
    finding="few-threads",
    symptoms=(ModelWork,),
    priority=Priority.SETTING,
    results="rounding",
    blockers=(OTHER_BACKEND,),
    search=Search(changes=changes, gain=lambda job: 0.5 * gains.share_of(job, "compute"), undoes="fewer-threads"),
    advise=advise,
    edit=edit,
    example=Example(
        needs="idle cores",
        language="sh",
        before="TF_NUM_INTRAOP_THREADS=1 python train.py",
        after="python train.py",
    ),
)
