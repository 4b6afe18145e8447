"""When a stage's output may be cached, and the edit that caches it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tfscope.analyzers.facts import Job
from tfscope.analyzers.facts.pipelines import batch_size_of, downstream, first_of, has_batching, upstream
from tfscope.analyzers.facts.survey import Stage, Stages
from tfscope.analyzers.rules import Change
from tfscope.analyzers.rules.edits import AppendCall, CheckAllCallsSeen, Edit, MoveCall, RemoveFromChain
from tfscope.analyzers.symptoms.input import InputWait
from tfscope.report.findings import Where
from tfscope.report.text import size

# A cache may take this share of the memory that is free.
CACHE_SHARE = 0.5
ASSUMPTIONS = ("The files and Python values that the cached stages read do not change while the job runs.",)


@dataclass(frozen=True)
class CachePoint:
    """A place for a cache: after `stage`."""

    pipeline: Stages
    stage: Stage
    moved: tuple[Stage, ...] = ()
    """Shuffles and repeats before the stage that are to go after the cache."""

    @property
    def feeding(self) -> list[Stage]:
        return [each for each in upstream(self.pipeline, self.stage) if each not in self.moved]


def why_not_cached(job: Job, point: CachePoint) -> str | None:
    for stage in point.feeding:
        if stage.varies:
            place = f" ({Where(stage.file, stage.line)})" if stage.file else ""
            return f"{stage.varies}{place}, and a cache would freeze that"
    for made in job.survey.made:  # the same call may have made other datasets, which are yet to be read
        is_moved = any(made.varies == each.varies for each in point.moved)
        if made.place == point.stage.place and made.varies and not is_moved:
            return f"{made.varies}, and a cache would freeze that"
    stop = first_of(downstream(point.pipeline, point.stage), "Repeat", "Take")
    if stop and stop.kind == "Take":
        return "take stops each pass early, so a cache before it would never fill"
    needed = (point.stage.cardinality or 0) * (point.stage.element_bytes or 0)
    if job.free_bytes is not None and needed > CACHE_SHARE * job.free_bytes:
        return f"it would need {size(needed)}, over half of the free memory"
    return None


def room_for_cache(wait: InputWait, point: CachePoint) -> str | None:
    """Return the memory that a cache would take, in words, if the recording shows that it would fill and pay."""
    if not wait.users_dataset or not wait.recurs or why_not_cached(wait.job, point):
        return None
    if point.stage.kind == "Cache" or first_of(wait.downstream, "Cache"):
        return None
    stages = upstream(point.pipeline, point.stage)
    # With a repeat, a cache has to fill within the first half of the run. Without one, it has an epoch.
    epochs = len(wait.work.epochs) / 2 if first_of(wait.pipeline, "Repeat") else 1.1
    if 0 < wait.examples_in_epoch * epochs < examples_of(point.stage, stages):
        return None
    if repeat := first_of(stages, "Repeat"):
        elements = stages[stages.index(repeat) + 1].cardinality
        return room_for(wait.job, (elements or 0) * (point.stage.element_bytes or 0))
    return room_for(wait.job, bytes_in_pass(wait, stages))


def room_for(job: Job, needed: int | None) -> str | None:
    if not needed or job.free_bytes is None or needed > CACHE_SHARE * job.free_bytes:
        return None
    return f"it needs {size(needed)} of the {size(job.free_bytes)} free"


def examples_of(stage: Stage, feeding: list[Stage]) -> int:
    """Return the examples in one pass over the stage, or 0 if that is unknown."""
    return (stage.cardinality or 0) * batch_size_of(feeding)


def bytes_in_pass(wait: InputWait, stages: list[Stage]) -> int | None:
    """Return all that `stages[0]` gives in one pass. The rest feed it."""
    last = stages[0]
    if last.cardinality and last.element_bytes:
        return last.cardinality * last.element_bytes
    # The length of a file is unknown, but an epoch that read it to its end has measured it.
    work = wait.work
    iterators = sum(work.calls.get(site.id, 0) for site in work.sites.values() if site.name == "iter")
    if first_of(wait.pipeline, "Repeat") or iterators < len(work.epochs):
        return None
    is_batched = has_batching(stages) or not has_batching(wait.pipeline)
    example_bytes = last.row_bytes if is_batched else last.element_bytes
    return wait.examples_in_epoch * (example_bytes or 0) or None


def cache_change(job: Job, name: str, points: Sequence[CachePoint]) -> Change:
    return Change(
        name=name,
        place=points[0].stage.place,
        edits=tuple(each for point in points for each in _edits(job, point)),
        safe=not any(stage.python for point in points for stage in point.feeding),
        fills_after=_steps_to_fill(points[0]),
    )


def _edits(job: Job, point: CachePoint) -> Iterator[Edit]:
    place = point.stage.place
    if place is None:
        return
    seen = [made.count for made in job.survey.made if made.place == place]
    if seen and not job.survey.ended:
        yield CheckAllCallsSeen(place, min(seen))
    yield AppendCall(place, "cache()")
    for stage in reversed(point.moved):
        if stage.place:
            yield MoveCall(stage.place, stage.kind.lower(), after=place)
    for stage in point.feeding:  # an earlier cache is now of no use, unless it also feeds another pipeline
        readers = [each for each in job.survey.pipelines if any(other.place == stage.place for other in each)]
        if stage.kind == "Cache" and stage.place and len(readers) == 1:
            yield RemoveFromChain(stage.place, "cache")


def _steps_to_fill(point: CachePoint) -> int:
    """Return the steps of the first pass, or 0 where that is simply an epoch."""
    later = downstream(point.pipeline, point.stage)
    if point.stage.cardinality is None or not first_of(later, "Repeat"):
        return 0
    return math.ceil(point.stage.cardinality / batch_size_of(later))
