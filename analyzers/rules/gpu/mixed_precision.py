"""Matrix products and convolutions do not run on the Tensor Cores in a 16-bit type. Try mixed precision.

Tensor Cores are fastest on 16-bit inputs whose sizes are multiples of 8. From Ampere on they also take 32-bit inputs,
as TF32, at half that rate. `tune` tries it only with `--allow-precision`. It tries float16 only under `fit`, which
scales the loss by itself. It tries bfloat16 in any loop, on a GPU and on a CPU that has that type. The model's values
must stay within the range of the 16-bit type, which no trial can show.
"""

from __future__ import annotations

import os
from collections.abc import Iterator

from tfscope.analyzers.facts import Job
from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule, Search, gains
from tfscope.analyzers.rules._precision import cpu_has, policy_call, set_policy
from tfscope.analyzers.rules.edits import InsertAfterImports
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.gpu import IdleTensorCores
from tfscope.recording.model_notes import Fit
from tfscope.recording.notes import CallPlace


def _is_half(fit: Fit) -> bool:
    return "16" in (fit.dtype_policy or "")


def advise(ops: IdleTensorCores) -> Advice:
    fix = f"Try {policy_call('mixed_float16')}, with sizes that are multiples of 8."
    if _is_half(ops.fit):
        fix = "Make the batch size and the layers' widths multiples of 8."
    title = "Tensor Cores run in 32 bits" if ops.is_tf32 else None
    return Advice(fix=fix, effect=AtStake(ops.cost_s, doubtful=True), title=title)


def changes(job: Job) -> Iterator[Change]:
    if not job.survey.accelerators and not cpu_has(job, "bfloat16"):
        return
    choice = job.survey.choice("policy")
    fit = next((each for each in job.survey.fits if each.settings.dtype_policy == "float32"), None)
    place = (fit.place or fit.compile_call) if fit else None
    steps = [*job.survey.calls_of("function"), *job.survey.calls_of("eager_step")]
    if steps and not job.survey.fits and (choice is None or choice.value == "float32"):
        place = steps[0].place
    if place is None:
        return
    script = next(iter(job.survey.files), place.file)
    # Where a library trains the model, the policy is the script's to set.
    if not place.file.startswith(os.path.dirname(script)):
        place = CallPlace(script, 1)
    for name in ("mixed_float16", "mixed_bfloat16") if job.survey.accelerators and fit else ("mixed_bfloat16",):
        lower = set_policy(choice, name) if choice else InsertAfterImports(place, policy_call(name))
        yield Change(name=name, place=lower.place, edits=(lower,), changes_precision=True, lowers_precision=True)


def edit(ops: IdleTensorCores) -> Change | None:
    if not ops.work.probed:  # a saved trace does not say how the model is trained
        return Change(name="mixed_float16")
    return next(changes(ops.job), None)


RULE = Rule(
    id="mixed-precision",
    title="Tensor Cores go unused",
    why=__doc__,
    symptoms=(IdleTensorCores,),
    priority=Priority.GENERAL,
    results="rounding",
    search=Search(changes=changes, gain=lambda job: 0.4 * gains.in_large_ops(job), undoes="full-precision"),
    advise=advise,
    edit=edit,
    example=Example(
        needs="a GPU",
        before="""
            keras.mixed_precision.set_global_policy("float32")
            model = compiled(build_model())
            model.fit(x, y, verbose=2)
        """,
        after="""
            keras.mixed_precision.set_global_policy("mixed_float16")
            model = compiled(build_model())
            model.fit(x, y, verbose=2)
        """,
    ),
)
