"""Make the calls of a `map` or an `interleave` run side by side."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tfscope.analyzers.facts import Job
from tfscope.analyzers.facts.pipelines import returned_stages
from tfscope.analyzers.facts.survey import Stage
from tfscope.analyzers.rules import Change
from tfscope.analyzers.rules.edits import SetArgument

# Calls that only wait can be this many, whatever the cores.
READERS = 8
# Where each method takes `num_parallel_calls` if it is not named.
_POSITION = {"Map": 1, "Interleave": 3}


def parallel_change(job: Job, kind: str, stages: Sequence[Stage], count: int | None = None) -> Change:
    """Return the change of these stages. Without `count`, tf.data chooses."""
    method = kind.lower()
    value = str(count) if count else f"tf.{job.survey.autotune}"
    places = list(dict.fromkeys(stage.place for stage in stages if stage.place))
    reasons = filter(None, (_why_order_matters(job, stage) for stage in stages))
    return Change(
        name=f"{method}, {count} at once" if count else f"parallel {method}",
        place=places[0] if places else None,
        edits=tuple(
            SetArgument(place, method, "num_parallel_calls", value, _POSITION[kind], optional=place.end is not None)
            for place in places
        ),
        not_tried=next((f"{reason}, so the order of its calls counts" for reason in reasons), None),
        safe=not any(stage.python for stage in stages),
    )


def parallel_changes(job: Job, kind: str) -> Iterator[Change]:
    """Yield one change for all the stages of this kind that may run in parallel, and one for each that may not."""
    by_place = {place: stage for pipeline in job.survey.pipelines for place, stage in returned_stages(pipeline)}
    stages = [stage for stage in by_place.values() if stage.kind in (kind, f"Parallel{kind}") and not stage.trivial]
    serial = [stage for stage in stages if stage.kind == kind or stage.size == 1]
    if free := [stage for stage in serial if not _why_order_matters(job, stage)]:
        yield parallel_change(job, kind, free)
    # AUTOTUNE stops at the cores, which is too few for calls that only wait.
    may_wait = [stage for stage in stages if (stage.python or kind == "Interleave") and (stage.size or 1) < READERS]
    free = [stage for stage in may_wait if not _why_order_matters(job, stage)]
    if free and (job.cores or 1) < READERS:
        yield parallel_change(job, kind, free, READERS)
    for stage in serial:
        if _why_order_matters(job, stage):
            yield parallel_change(job, kind, [stage])


def _why_order_matters(job: Job, stage: Stage) -> str | None:
    """An edit reaches every dataset that the stage's call makes."""
    others = [other for pipeline in job.survey.pipelines for other in pipeline if other.place == stage.place]
    reasons = [each.order_matters for each in (stage, *others)]
    reasons += [made.order_matters for made in job.survey.made if made.place == stage.place]
    return next(filter(None, reasons), None)
