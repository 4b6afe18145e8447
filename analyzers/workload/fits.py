"""Keep each model apart: its steps, its settings, and how its step divides."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from typing import get_args

from tfscope.analyzers.timeline import FOREVER
from tfscope.analyzers.workload.model import Workload
from tfscope.recording.model_notes import Fit
from tfscope.recording.tables import StepKind
from tfscope.report.training import FitSummary, Settings, StepPart

# A model that another joins within this many steps is trained together with it, as in a GAN.
TOGETHER_STEPS = 2
_EAGER_PARTS: dict[str, StepPart] = {"gradient": "backward", "apply_gradients": "optimizer"}


def apart(work: Workload) -> list[tuple[Fit, Workload]]:
    """For each model, the Workload with its steps and epochs alone. Everything else in it is still the whole run's."""
    training, begun = work.steps.of_kind(StepKind.TRAIN), list[Fit]()
    for fit in sorted(work.trainings, key=lambda fit: fit.time_ns):
        if not begun or work.logged:
            begun.append(fit)
        elif fit.model != begun[-1].model:
            since = (training.until_ns > begun[-1].time_ns) & (training.until_ns <= fit.time_ns)
            alone = int(training.count[since].sum())
            if alone > TOGETHER_STEPS and begun[-1].model and not _trains_again(work, begun[-1], alone):
                begun.append(fit)
            elif not begun[-1].model:  # the loop was seen before its function
                begun[-1] = fit
    if len(begun) < 2:
        return [((*begun, Fit())[0], work)] if len(training) else []
    edges, found = [0, *(fit.time_ns for fit in begun[1:]), FOREVER], []
    for fit, (start_ns, end_ns) in zip(begun, pairwise(edges), strict=True):
        steps = work.steps[(work.steps.until_ns > start_ns) & (work.steps.until_ns <= end_ns)]
        if len(own := steps.of_kind(StepKind.TRAIN)):
            first_ns, last_ns = int(own.start_ns[0]), int(own.until_ns[-1])
            # Its first step traces it, and the next model is built after its last.
            warm_up = steps.warm_up | ((steps.start_ns == first_ns) & (steps.rows == 1) & (not work.logged))
            steps = replace(steps, warm_up=warm_up, after_ns=steps.after_ns * (steps.until_ns != last_ns))
            epochs = [part for part in work.epochs if part.end_ns > first_ns and part.start_ns < last_ns]
            found.append((fit, replace(work, steps=steps, durations=steps, epochs=epochs)))
    return found


def _trains_again(work: Workload, fit: Fit, steps: int) -> bool:
    """A function is announced once. If it has far more calls than its first `steps`, the models take turns."""
    place = fit.file, fit.line
    if fit.file is None or any((each.file, each.line) == place and each.model != fit.model for each in work.trainings):
        return False
    sites = (each for each in work.sites.values() if each.kind == "train" and (each.file, each.line) == place)
    return max((work.calls.get(each.id, 0) for each in sites), default=0) >= 2 * steps


def longest(work: Workload) -> tuple[Fit, Workload]:
    return max(apart(work), key=lambda each: _training_s(each[1]), default=((Fit(), *work.trainings)[-1], work))


def _training_s(work: Workload) -> float:
    steps = work.steps.of_kind(StepKind.TRAIN)
    return float((steps.until_ns - steps.start_ns)[~steps.warm_up].sum()) / 1e9


def fits_of(work: Workload) -> list[FitSummary]:
    found = []
    for index, (fit, own) in enumerate(apart(work), 1):
        steps, steady = own.steps.of_kind(StepKind.TRAIN), own.durations[own.durations.times.steady()]
        median_ms = steady.quantile(steady.times.seconds) * 1e3 if len(steady) else None
        wall_s = float(steps.until_ns[-1] - steps.start_ns[0]) / 1e9
        found.append(FitSummary(index, fit.name, wall_s, int(steps.count.sum()), len(own.epochs), median_ms))
    return found


def current(work: Workload) -> Fit:
    """The settings that advice goes by: the newest of the model that trained longest."""
    first = longest(work)[0]
    fit = next((each for each in reversed(work.trainings) if each.model == first.model), first)
    site = work.training_site
    if site is None or not work.probed:
        return fit
    return replace(
        fit,
        jit_compile=(site.jit if fit.jit_compile is None else fit.jit_compile) and not site.eager,
        run_eagerly=site.eager if fit.run_eagerly is None else fit.run_eagerly,
    )


def settings_of(work: Workload) -> Settings:
    fit = current(work)
    return Settings(
        fit.backend if work.trainings and not work.logged else None,
        *(fit.keras, fit.jit_compile, fit.run_eagerly, fit.steps_per_execution, fit.dtype_policy, fit.strategy),
        *(fit.optimizer, fit.workers, work.process.cpu_flags, work.gil.shares if work.gil else None),
    )


def step_parts(work: Workload) -> dict[StepPart, float] | None:
    """An eager op has no name of its own, so it goes by the calls in which the windows saw it.

    The compute of steps that are like none that was traced belongs to no op, and is left out.
    """
    seconds_in_training = work.by_phase.get("train", {}).items()
    training = {b.where.op: s for b, s in seconds_in_training if b.category == "compute" and b.where.op}
    site = work.training_site
    if not training or (site and site.eager and site.api):  # Keras's own eager step is timed as one call
        return None
    parts: dict[StepPart, float] = dict.fromkeys(get_args(StepPart), 0.0)
    eager: dict[str | None, dict[StepPart, float]] = {}
    for (id, _), seconds in work.observed.seconds.items():
        site = work.sites.get(id)
        if site and site.eager and (part := _EAGER_PARTS.get(site.name, "forward" if site.kind == "model" else None)):
            for blame, value in seconds.items():
                seen = eager.setdefault(blame.where.op, {})
                seen[part] = seen.get(part, 0.0) + value
    for op, seconds_s in training.items():
        shares = eager.get(op, {})
        if op in work.origins and not op.startswith("eager/"):
            shares = {work.origins[op].part: 1.0}
        shares = shares if sum(shares.values()) > 0 else {"other": 1.0}
        for part, share in shares.items():
            parts[part] += seconds_s * share / sum(shares.values())
    return parts
