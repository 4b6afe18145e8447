"""Find the calls that say how a step is compiled, for the rules that edit them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tfscope.analyzers.facts import Job
from tfscope.analyzers.facts.assumptions import IndicesStayInRange, NoCheckIsNeeded, ShapesStayFew
from tfscope.analyzers.facts.survey import FitCall
from tfscope.analyzers.rules import Change
from tfscope.analyzers.rules.edits import SetArgument, SetFunctionOption
from tfscope.recording.model_notes import BuiltLayer
from tfscope.recording.notes import CallPlace
from tfscope.recording.verdicts import UNCHECKED, Verdict, worst


def compile_calls(job: Job) -> dict[CallPlace | None, list[FitCall]]:
    """Return each call of `compile` with the fits that follow from it. A place that was not seen is None."""
    found: dict[CallPlace | None, list[FitCall]] = {}
    for fit in job.survey.fits:
        found.setdefault(fit.compile_call, []).append(fit)
    return found


def set_in_compile(place: CallPlace | None, fits: list[FitCall], name: str, value: object) -> Change:
    edits = (SetArgument(place, "compile", name, str(value)),) if place else ()
    return Change(name=f"{name}={value}", place=place, edits=edits, fits=tuple(fit.settings for fit in fits))


def layers_without_xla(job: Job) -> list[BuiltLayer]:
    """Return the layers of the traced step for whose sake Keras turns XLA off."""
    origins = job.work.origins.values()
    return list(dict.fromkeys(each.layer for each in origins if each.layer and each.layer.lacks_xla))


def xla_changes(job: Job, on: bool) -> Iterator[Change]:
    """Yield a change of `jit_compile` for each call of `compile`, and for each tf.function that trains."""
    for place, fits in compile_calls(job).items():
        verdict = _may_switch_xla(job, place, on) if place else UNCHECKED
        change = replace(set_in_compile(place, fits, "jit_compile", on), verdict=verdict)
        if on and all(fit.stops_xla for fit in fits):
            change = replace(
                change, not_tried=f"Keras ignores it, since the model's {fits[0].stops_xla} layer lacks XLA"
            )
        yield change
    for call in job.survey.calls_of("function"):
        yield Change(
            name=f"jit_compile={on}",
            place=call.place,
            edits=(SetFunctionOption(call.place, "jit_compile", str(on)),),
            fits=(replace(job.fit, jit_compile=call.jit, run_eagerly=False),),
            verdict=_may_switch_xla(job, call.place, on),
        )


def _may_switch_xla(job: Job, place: CallPlace, on: bool) -> Verdict:
    return worst(
        [job.judge(NoCheckIsNeeded(place)), job.judge(ShapesStayFew(place) if on else IndicesStayInRange(place))]
    )


def xla_change(job: Job, on: bool) -> Change:
    """Return the change for the job's own step, with no edit if the place that compiles it was not seen."""
    return next(xla_changes(job, on), Change(name=f"jit_compile={on}", verdict=UNCHECKED))
