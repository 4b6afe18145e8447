"""Judge whether a stage's output may be cached, and whether it fits in memory."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tfscope.analyzers.facts.job import Job
from tfscope.analyzers.facts.pipelines import (
    downstream,
    first_of,
    is_zipped_constant,
    returned_stages,
    upstream,
)
from tfscope.analyzers.facts.stages import name_of, repeats
from tfscope.analyzers.facts.survey import Stage, Stages
from tfscope.recording.verdicts import SAFE, Verdict, unknown, unsafe, worst
from tfscope.report.text import size

# A cache may take this share of the memory that is free.
CACHE_SHARE = 0.5


@dataclass(frozen=True)
class CachePoint:
    """A place for a cache: after `stage`."""

    pipeline: Stages
    stage: Stage
    moved: tuple[Stage, ...] = ()
    """Shuffles and repeats before the stage that are to go after the cache."""

    @property
    def feeding(self) -> list[Stage]:
        """Return the stages whose work the cache would keep."""
        stages = (each for each in upstream(self.pipeline, self.stage) if each not in self.moved)
        return [each for each in stages if each is self.stage or not is_zipped_constant(self.pipeline, each)]


def may_be_cached(job: Job, point: CachePoint) -> Verdict:
    """Judge whether a cache would fill, and would keep nothing that is meant to change."""
    stop = first_of(downstream(point.pipeline, point.stage), "Repeat", "Take")
    if stop and stop.kind == "Take":
        return unsafe("take stops each pass early, so a cache before it would never fill")
    verdict = worst(repeats(job, stage) for each in same_call(job, point) for stage in each.feeding)
    if verdict.is_unsafe:
        return replace(verdict, reason=f"{verdict.reason}, and a cache would freeze that")
    needed = sum(filter(None, map(bytes_of, distinct_stages(job, point))))
    if job.free_bytes is not None and needed + _bytes_cached(job, point) > CACHE_SHARE * job.free_bytes:
        return unsafe(f"it would need {size(needed)}, over half of the free memory")
    return verdict


def same_call(job: Job, point: CachePoint) -> list[CachePoint]:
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


def distinct_stages(job: Job, point: CachePoint) -> list[Stage]:
    return list({each.stage.serial: each.stage for each in same_call(job, point)}.values())


def bytes_of(stage: Stage) -> int | None:
    if stage.cardinality is not None and stage.element_bytes is not None:
        return stage.cardinality * stage.element_bytes
    return stage.pass_bytes


def _bytes_cached(job: Job, point: CachePoint) -> int:
    """Return what the job's other caches take."""
    caches = {stage.serial: stage for each in job.survey.pipelines for stage in each if stage.kind == "Cache"}
    return sum(bytes_of(stage) or 0 for stage in caches.values() if stage not in point.feeding)


def has_known_size(job: Job, point: CachePoint) -> Verdict:
    """A job that has been seen to its end will be checked to its end, and so shows that the cache fits."""
    if job.survey.ended or all(bytes_of(stage) is not None for stage in distinct_stages(job, point)):
        return SAFE
    name = name_of(point.stage)
    return unknown(f"the size of a pass over {name} is unknown", f"Does a whole pass over {name} fit in memory?")
