"""Make a job's Survey from what the probe recorded."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict

from tfscope.analyzers.facts.pipelines import returned_stages, upstream
from tfscope.analyzers.facts.survey import Call, DatasetsMade, FitCall, Stage, Stages, Survey
from tfscope.analyzers.workload import Workload
from tfscope.recording.model_notes import Fit
from tfscope.recording.notes import CallPlace, DatasetStage, Site, SourceLine
from tfscope.recording.tables import StepKind

_REORDERING = {"Shuffle": "it shuffles", "Repeat": "it repeats"}


def survey_of(work: Workload, fit: Fit) -> Survey:
    """`fit` has the settings of the model that trained longest."""
    python_is_steady = _python_is_steady(work)
    pipelines = tuple(tuple(_judged(stage, python_is_steady) for stage in each.stages) for each in work.pipelines)
    return Survey(
        fits=tuple(_fit_calls(work, fit)),
        calls=(*_predictions(work), *_compiled_steps(fit), *_eager_steps(work)),
        choices=fit.choices,
        pipelines=pipelines,
        made=tuple(_datasets_made(pipelines)),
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
    lines = _producer_lines(work, depth=1)
    may_draw = fit.data == "sequence" and bool(lines) and all(line.random for line in lines)
    yield FitCall(fit, place, steps, order_matters="__getitem__ may draw at random" if may_draw else None)
    compiled = fit.choice("compile")
    for other in work.trainings:
        if compiled and other.choice("compile") == compiled and other.time_ns != fit.time_ns:
            yield FitCall(other, steps=steps)


def _datasets_made(pipelines: tuple[Stages, ...]) -> Iterator[DatasetsMade]:
    """One helper often builds both the training data, which is shuffled, and the validation data, which is not."""
    reasons: dict[CallPlace, list[str | None]] = {}
    for pipeline in pipelines:
        for place, stage in returned_stages(pipeline):
            varies = next(filter(None, (each.varies for each in upstream(pipeline, stage))), None)
            reasons.setdefault(place, []).append(varies)
    for place, each in reasons.items():
        if len(each) > 1 and place.end:  # with no end, the calls of one line cannot be told apart
            yield DatasetsMade(place, len(each), varies=next(filter(None, each), None))


def _predictions(work: Workload) -> Iterator[Call]:
    """Each call of `predict` makes one iterator, and calls the model once for each batch."""
    sites = [site for site in work.sites.values() if site.api == "predict"]
    for place in dict.fromkeys(filter(None, (site.place for site in sites))):
        here = [site for site in sites if site.place == place]
        calls = sum(work.calls.get(site.id, 0) for site in here if site.name == "iter")
        batches = sum(work.calls.get(site.id, 0) for site in here if site.kind == "model")
        yield Call("predict", place, calls, one_batch=batches <= calls)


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


def _producer_lines(work: Workload, depth: int) -> list[SourceLine]:
    """Return the lines that make batches in Python. With a depth of 2, those that call their functions too."""
    producers = [blame.where for blame in work.seconds if blame.category == "input" and blame.where.library]
    places = [place for where in producers for place in work.chain(where)[:depth]]
    return [line for line in map(work.line_at, places) if line]


def _python_is_steady(work: Workload) -> bool:
    """Python can do anything, so it counts as steady only where its source was read and shows no random draw."""
    lines = _producer_lines(work, depth=2)
    return bool(lines) and not any(line.random for line in lines)


def _judged(stage: DatasetStage, python_is_steady: bool) -> Stage:
    order_matters = None
    if stage.stateful:
        order_matters = "it changes a variable"
    elif stage.python and not python_is_steady:
        order_matters = "its Python may draw at random"
    elif stage.random and not stage.python:
        order_matters = "it draws at random"
    return Stage(**asdict(stage), order_matters=order_matters, varies=order_matters or _REORDERING.get(stage.kind))
