"""When a stage's output may be cached, and the edit that caches it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tfscope.analyzers.facts import Job
from tfscope.analyzers.facts.pipelines import (
    batch_size_of,
    downstream,
    first_of,
    has_batching,
    returned_stages,
    upstream,
)
from tfscope.analyzers.facts.stages import name_of, repeats
from tfscope.analyzers.facts.survey import Stage, Stages
from tfscope.analyzers.rules import Change
from tfscope.analyzers.rules.edits import AppendCache, Edit, MoveCall, RemoveFromChain
from tfscope.analyzers.symptoms.input import InputWait
from tfscope.recording.verdicts import SAFE, UNCHECKED, Verdict, unknown, unsafe, worst
from tfscope.report.text import size

# A cache may take this share of the memory that is free.
CACHE_SHARE = 0.5
# A dataset that was not seen is cached if it is at most this many times the largest that was, or under this size.
UNSEEN_TIMES, UNSEEN_BYTES = 2, 50_000_000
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


def may_be_cached(job: Job, point: CachePoint) -> Verdict:
    """Judge whether a cache would fill, and would keep nothing that is meant to change."""
    stop = first_of(downstream(point.pipeline, point.stage), "Repeat", "Take")
    if stop and stop.kind == "Take":
        return unsafe("take stops each pass early, so a cache before it would never fill")
    verdict = worst(repeats(job, stage) for each in _same_call(job, point) for stage in each.feeding)
    if verdict.is_unsafe:
        return replace(verdict, reason=f"{verdict.reason}, and a cache would freeze that")
    needed = sum(filter(None, map(_bytes_of, _distinct_stages(job, point))))
    if job.free_bytes is not None and needed + _bytes_cached(job, point) > CACHE_SHARE * job.free_bytes:
        return unsafe(f"it would need {size(needed)}, over half of the free memory")
    return verdict


def _same_call(job: Job, point: CachePoint) -> list[CachePoint]:
    """One helper often builds both the training data and the validation data, and an edit reaches both."""
    moved = {stage.place for stage in point.moved}
    found = [point]
    for pipeline in job.survey.pipelines:
        for place, stage in returned_stages(pipeline):
            if (
                place == point.stage.place
                and stage is not point.stage
                and (place.end or stage.kind == point.stage.kind)
            ):
                found.append(CachePoint(pipeline, stage, tuple(each for each in pipeline if each.place in moved)))
    return found


def _distinct_stages(job: Job, point: CachePoint) -> list[Stage]:
    return list({each.stage.serial: each.stage for each in _same_call(job, point)}.values())


def _bytes_of(stage: Stage) -> int | None:
    if stage.cardinality is not None and stage.element_bytes is not None:
        return stage.cardinality * stage.element_bytes
    return stage.pass_bytes


def _bytes_cached(job: Job, point: CachePoint) -> int:
    """Return what the job's other caches take."""
    caches = {stage.serial: stage for each in job.survey.pipelines for stage in each if stage.kind == "Cache"}
    return sum(_bytes_of(stage) or 0 for stage in caches.values() if stage not in point.feeding)


def has_known_size(job: Job, point: CachePoint) -> Verdict:
    """A job that has been seen to its end will be checked to its end, and so shows that the cache fits."""
    if job.survey.ended or all(_bytes_of(stage) is not None for stage in _distinct_stages(job, point)):
        return SAFE
    name = name_of(point.stage)
    return unknown(f"the size of a pass over {name} is unknown", f"Does a whole pass over {name} fit in memory?")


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
    seen = _distinct_stages(job, point)
    stages = {stage.place for each in _same_call(job, point) for stage in upstream(each.pipeline, each.stage)}
    is_regular = all(stage.cardinality and (stage.element_bytes or stage.row_bytes) for stage in seen)
    sizes = [(_bytes_of(stage) or 0) * is_regular for stage in seen]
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
