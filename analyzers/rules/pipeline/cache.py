"""Every epoch works out the same elements again. Cache them.

`cache()` keeps what the first pass gives, and later passes read that. It must come before any stage that shuffles or
draws at random, or it would freeze that. It may take half of the free memory.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfscope.analyzers.facts import Job
from tfscope.analyzers.facts.caches import CachePoint
from tfscope.analyzers.facts.pipelines import downstream, first_of, returned_stages, upstream
from tfscope.analyzers.facts.survey import Stage, Stages
from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule, Search, gains
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.rules.pipeline._caching import ASSUMPTIONS, cache_change, room_for_cache, searched_change
from tfscope.analyzers.simulator import Effect
from tfscope.analyzers.symptoms.input import InputWait, ShuffleRefill
from tfscope.analyzers.symptoms.wording import stage_name

_WORKING_STAGES = ("Map", "Interleave", "Generator", "TFRecord", "TextLine", "Csv", "Filter", "ParseExample")


def advise(wait: InputWait) -> Advice | None:
    if wait.stage is None or isinstance(wait, ShuffleRefill):
        return None
    room = room_for_cache(wait, CachePoint(wait.pipeline, wait.stage))
    if room is None:
        return None
    if earlier := first_of(wait.upstream, "Cache"):
        why = f"It comes after {stage_name(earlier)}, so it works out the same elements again in every epoch."
        fix = f"Move the .cache() from before {wait.name} to after it; {room}."
    else:
        why = "It draws nothing at random, and works its elements out again in every epoch."
        fix = f"Add .cache() after {wait.name}; {room}."
    return Advice(why=why, fix=fix, effect=Effect(wait.after_first_epoch()))


def edit(wait: InputWait) -> Change | None:
    return cache_change(wait.job, "cache", CachePoint(wait.pipeline, wait.stage)) if wait.stage else None


def _is_cached(pipeline: Stages, stage: Stage) -> bool:
    kinds = [later.kind for later in downstream(pipeline, stage)]
    return "Cache" in kinds and "Take" not in kinds[kinds.index("Cache") :]


def _useful_points(pipeline: Stages) -> list[CachePoint]:
    """Return the places where a cache would save some work, the last first."""
    points = []
    for _, stage in returned_stages(pipeline):
        working = [each for each in upstream(pipeline, stage) if any(kind in each.kind for kind in _WORKING_STAGES)]
        if any(not each.trivial and not _is_cached(pipeline, each) for each in working):
            points.append(CachePoint(pipeline, stage))
    return [each for each in points if each.stage.kind not in ("Prefetch", "Options", "Cache")] or points


def changes(job: Job) -> Iterator[Change]:
    """Yield a change for each pipeline, at its last stage that is safe, or else at the one that comes nearest."""
    for pipeline in job.survey.pipelines:
        found = [searched_change(job, "cache", point) for point in _useful_points(pipeline)]
        possible = [each for each in found if not each.verdict.is_unsafe]
        yield from [each for each in possible if each.verdict.is_safe][:1] or possible[:1] or found[-1:]


RULE = Rule(
    id="cache",
    title="The same input work in every epoch",
    why=__doc__,
    finding="input-no-cache",
    symptoms=(InputWait,),
    priority=Priority.STRUCTURE + 2,
    results="identical",
    blockers=(OTHER_BACKEND,),
    assumptions=ASSUMPTIONS,
    search=Search(changes=changes, gain=gains.of_cache, saves="input"),
    advise=advise,
    edit=edit,
    example=Example(
        before="""
            data = photos.map(decode).batch(32)
            model.fit(data, epochs=4, verbose=2)
        """,
        after="""
            data = photos.map(decode).cache().batch(32)
            model.fit(data, epochs=4, verbose=2)
        """,
    ),
)
