"""When a cache would fill and pay, and the edit that adds it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from tfscope.analyzers.facts import Job
from tfscope.analyzers.facts.caches import (
    CACHE_SHARE,
    CachePoint,
    bytes_of,
    distinct_stages,
    has_known_size,
    may_be_cached,
    same_call,
)
from tfscope.analyzers.facts.pipelines import (
    batch_size_of,
    downstream,
    first_of,
    has_batching,
    upstream,
)
from tfscope.analyzers.facts.survey import Stage
from tfscope.analyzers.rules import Change
from tfscope.analyzers.rules.edits import AppendCache, Edit, MoveCall, RemoveFromChain
from tfscope.analyzers.symptoms.input import InputWait
from tfscope.recording.verdicts import UNCHECKED, worst
from tfscope.report.text import size

# A dataset that was not seen is cached if it is at most this many times the largest that was, or under this size.
UNSEEN_TIMES, UNSEEN_BYTES = 2, 50_000_000
ASSUMPTIONS = ("The files and Python values that the cached stages read do not change while the job runs.",)


def room_for_cache(wait: InputWait, point: CachePoint) -> str | None:
    """Return the memory that a cache would take, in words, if the recording shows that it would fill and pay."""
    if not wait.users_dataset or not wait.recurs:
        return None
    verdict = may_be_cached(wait.job, point)
    if verdict.is_unsafe or (verdict == UNCHECKED and any(each.python for each in point.feeding)):
        return None  # Python that has not been analysed may do anything
    if point.stage.kind == "Cache" or first_of(wait.downstream, "Cache"):
        return None
    stages = upstream(point.pipeline, point.stage)
    # With a repeat, a cache has to fill within the first half of the run. Without one, it has an epoch.
    epochs = len(wait.work.epochs) / 2 if first_of(wait.pipeline, "Repeat") else 1.1
    if 0 < wait.examples_in_epoch * epochs < examples_of(point.stage, stages):
        return None
    if repeat := first_of([*point.feeding, *point.moved], "Repeat"):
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


def cache_change(job: Job, name: str, point: CachePoint) -> Change:
    return Change(
        name=name,
        place=point.stage.place,
        edits=tuple(_edits(job, point)),
        verdict=may_be_cached(job, point),
        safe=True,
        fills_after=_steps_to_fill(point),
    )


def searched_change(job: Job, name: str, point: CachePoint) -> Change:
    """A search has no recording whose epochs would measure the data, so its size has to be known otherwise."""
    change = cache_change(job, name, point)
    return replace(change, verdict=worst([change.verdict, has_known_size(job, point)]))


def _edits(job: Job, point: CachePoint) -> Iterator[Edit]:
    place = point.stage.place
    if place is None:
        return
    seen = distinct_stages(job, point)
    stages = {stage.place for each in same_call(job, point) for stage in upstream(each.pipeline, each.stage)}
    is_regular = all(stage.cardinality and (stage.element_bytes or stage.row_bytes) for stage in seen)
    sizes = [(bytes_of(stage) or 0) * is_regular for stage in seen]
    most_bytes = max(UNSEEN_TIMES * max(sizes), UNSEEN_BYTES) if all(sizes) else None
    yield AppendCache(place, None if job.survey.ended else len(seen), tuple(filter(None, stages)), most_bytes)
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
