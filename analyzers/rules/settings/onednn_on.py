"""oneDNN's kernels are turned off. Time the job with them.

They are often faster on a CPU, though not always. TensorFlow turns them on by itself only on some CPUs, so `tune` tries
the other way from how it is.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfscope.analyzers.facts import Job
from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule, Search, gains
from tfscope.analyzers.rules.blockers import NOT_ON_CPU, OTHER_BACKEND
from tfscope.analyzers.rules.change import set_variables
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.model import ModelWork

VARIABLE = "TF_ENABLE_ONEDNN_OPTS"


def advise(model: ModelWork) -> Advice | None:
    if model.work.process.environment.get(VARIABLE) != "0":
        return None
    return Advice(
        why="oneDNN's kernels, which are often faster, are turned off.",
        fix=f"Time it without {VARIABLE}=0.",
        effect=AtStake(model.cost_s, doubtful=True),
    )


def changes(job: Job) -> Iterator[Change]:
    yield set_variables(**{VARIABLE: int(not job.survey.onednn)})


def edit(model: ModelWork) -> Change:
    return next(changes(model.job))


RULE = Rule(
    id="onednn-on",
    title="oneDNN is off",
    why=__doc__,
    finding="onednn-off",
    symptoms=(ModelWork,),
    priority=Priority.SETTING,
    results="rounding",
    blockers=(OTHER_BACKEND, NOT_ON_CPU),
    search=Search(changes=changes, gain=lambda job: 0.1 * gains.in_large_ops(job), undoes="onednn-on"),
    advise=advise,
    edit=edit,
    example=Example(
        needs="an environment variable",
        language="sh",
        before="TF_ENABLE_ONEDNN_OPTS=0 python train.py",
        after="TF_ENABLE_ONEDNN_OPTS=1 python train.py",
    ),
)
