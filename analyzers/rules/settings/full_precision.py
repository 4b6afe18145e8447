"""The model runs in a 16-bit type on a CPU. Use float32 there.

A CPU with no instructions for the type converts every value to float32 and back. Even with them, TensorFlow has fast
float16 kernels for few ops. Only bfloat16, on a CPU that has it, can be faster.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfscope.analyzers.facts import Job
from tfscope.analyzers.facts.assumptions import OnlyPolicyNeedsHalf
from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule, Search, gains
from tfscope.analyzers.rules._precision import HALF_TYPES, cpu_has, policy_call, set_policy
from tfscope.analyzers.rules.blockers import NOT_ON_CPU
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.model import ModelWork


def _half_type(model: ModelWork) -> str | None:
    policy = (model.fit.dtype_policy or "").removeprefix("mixed_")
    return next((dtype for dtype in (model.dtype, policy) if dtype in HALF_TYPES), None)


def _is_fast(job: Job, dtype: str) -> bool:
    return dtype == "bfloat16" and cpu_has(job, dtype)


def _has_half_policy(model: ModelWork) -> bool:
    return "16" in (model.fit.dtype_policy or "")


def advise(model: ModelWork) -> Advice | None:
    dtype = _half_type(model)
    if dtype is None or model.work.process.cpu_flags is None or _is_fast(model.job, dtype):
        return None
    lack = "which has no instructions for that type"
    if cpu_has(model.job, dtype):
        lack = "and TensorFlow has fast kernels for few such ops"
    how = f": {policy_call('float32')}" if _has_half_policy(model) else ""
    return Advice(
        why=f"The model runs in {dtype} on a CPU, {lack}.",
        fix=f"Use float32 on this machine{how}.",
        effect=AtStake(model.cost_s),
        gist=f"{dtype} on a CPU",
    )


def changes(job: Job) -> Iterator[Change]:
    policy = job.survey.choice("policy")
    dtype = policy.value.removeprefix("mixed_") if policy else None
    if policy and dtype in HALF_TYPES and not _is_fast(job, dtype):
        edits = (set_policy(policy, "float32"),)
        verdict = job.judge(OnlyPolicyNeedsHalf(policy.place))
        yield Change(name="float32", place=policy.place, edits=edits, verdict=verdict, changes_precision=True)


def edit(model: ModelWork) -> Change | None:
    if not _has_half_policy(model):
        return None
    return next(changes(model.job), Change(name="float32"))


RULE = Rule(
    id="full-precision",
    title="16-bit arithmetic on a CPU",
    why=__doc__,
    finding="half-on-cpu",
    symptoms=(ModelWork,),
    priority=Priority.SETTING,
    results="rounding",
    blockers=(NOT_ON_CPU,),
    assumptions=("No other code casts to the 16-bit type, or reads the optimizer's loss scale.",),
    search=Search(changes=changes, gain=lambda job: 0.8 * gains.share_of(job, "compute"), undoes="mixed-precision"),
    advise=advise,
    edit=edit,
    example=Example(
        before="""
            keras.mixed_precision.set_global_policy("mixed_float16")
            model = compiled(build_model(width=512))
            model.fit(x, y, batch_size=256, epochs=3, verbose=2)
        """,
        after="""
            keras.mixed_precision.set_global_policy("float32")
            model = compiled(build_model(width=512))
            model.fit(x, y, batch_size=256, epochs=3, verbose=2)
        """,
    ),
)
