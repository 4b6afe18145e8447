"""Make a job's Survey from what the probe recorded."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import Literal

from tfscope.analyzers.facts.survey import Call, FitCall, Stage, Survey
from tfscope.analyzers.workload import Workload
from tfscope.recording.model_notes import Fit
from tfscope.recording.notes import CallPlace, Site
from tfscope.recording.tables import StepKind


def survey_of(work: Workload, fit: Fit) -> Survey:
    """`fit` has the settings of the model that trained longest."""
    pipelines = tuple(
        tuple(Stage(**asdict(stage), serial=number) for stage in pipeline.stages)
        for number, pipeline in enumerate(work.pipelines)
    )
    return Survey(
        fits=tuple(_fit_calls(work, fit)),
        calls=(*_keras_calls(work, "predict"), *_keras_calls(work, "fit"), *_compiled_steps(fit), *_eager_steps(work)),
        choices=fit.choices,
        pipelines=pipelines,
        files=tuple(dict.fromkeys(file for file, _ in work.lines)),
        onednn=work.process.environment.get("TF_ENABLE_ONEDNN_OPTS") != "0",
        ended=work.process.mode == "run" and work.ended is not None and work.ended.exit_status == 0,
        accelerators=_accelerators(work),
    )


def _accelerators(work: Workload) -> int | None:
    count = max(work.runtime.gpus if work.runtime else 0, int(work.on_accelerator))
    if not count and not work.probed:
        return None
    return count


def _fit_calls(work: Workload, fit: Fit) -> Iterator[FitCall]:
    """Yield `fit`, and then the model's other fits that follow from the same call of `compile`."""
    site = work.training_site
    if site is not None and site.api == "fit":
        place = site.place
    elif fit.data is not None and fit.file and fit.line:  # on another backend, a step may have no site
        place = CallPlace(fit.file, fit.line)
    else:
        return
    steps = int(work.steps.of_kind(StepKind.TRAIN).count.sum()) // max(len(work.epochs), 1)
    yield FitCall(fit, place, steps)
    compiled = fit.choice("compile")
    for other in work.trainings:
        if compiled and other.choice("compile") == compiled and other.time_ns != fit.time_ns:
            yield FitCall(other, steps=steps)


def _keras_calls(work: Workload, method: Literal["predict", "fit"]) -> Iterator[Call]:
    """Each pass of one of these makes one iterator, and calls the model once for each batch."""
    sites = [site for site in work.sites.values() if site.api == method]
    for place in dict.fromkeys(filter(None, (site.place for site in sites))):
        here = [site for site in sites if site.place == place]
        calls = sum(work.calls.get(site.id, 0) for site in here if site.name == "iter")
        batches = sum(work.calls.get(site.id, 0) for site in here if site.runs_model)
        yield Call(method, place, calls, one_batch=batches <= calls)


def _compiled_steps(fit: Fit) -> Iterator[Call]:
    if choice := fit.choice("function"):
        yield Call("function", choice.place, 1, jit=bool(fit.jit_compile))


def _eager_steps(work: Workload) -> Iterator[Call]:
    """An eager step is in the innermost function that leads to both the gradient and the update."""
    eager = [site for site in work.sites.values() if site.eager and site.api is None]
    gradients = [work.where(site) for site in eager if site.name == "gradient"]
    functions = {(each.file, each.function) for where in gradients for each in work.chain(where)}
    for update in eager:
        if update.name == "apply_gradients" and (place := _call_within(work, update, functions)):
            yield Call("eager_step", place, work.calls.get(update.id, 0))


def _call_within(work: Workload, site: Site, functions: set[tuple[str | None, str | None]]) -> CallPlace | None:
    for where in work.chain(work.where(site)):
        if where.file and where.line and (where.file, where.function) in functions:
            return CallPlace(where.file, where.line)
    return None
