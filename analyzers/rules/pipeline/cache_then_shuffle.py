"""A shuffle or a repeat comes before a costly map whose results never change. Map, cache, and then shuffle.

A cache after the shuffle would freeze its order. The order does not depend on what is shuffled, so the shuffle can
move. Its buffer then holds the map's results, which may be larger.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfscope.analyzers.facts import Job
from tfscope.analyzers.facts.caches import CachePoint, may_be_cached
from tfscope.analyzers.facts.pipelines import downstream, first_of, has_batching
from tfscope.analyzers.facts.survey import Stages
from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule, Search, gains
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.rules.pipeline._caching import ASSUMPTIONS, cache_change, room_for_cache, searched_change
from tfscope.analyzers.simulator import Effect
from tfscope.analyzers.symptoms.input import InputWait, ShuffleRefill

NAME = "cache, then shuffle"


def _point(wait: InputWait) -> CachePoint | None:
    moved = tuple(stage for stage in wait.upstream if stage.kind in ("Shuffle", "Repeat"))
    if wait.stage is None or not moved or isinstance(wait, ShuffleRefill):
        return None
    if wait.stage in moved or first_of(wait.upstream, "Cache"):
        return None  # the wait is the shuffle's own, or what is costly has a cache already
    if has_batching(wait.upstream):
        return None  # a cache here would freeze which examples share a batch
    return CachePoint(wait.pipeline, wait.stage, moved)


def advise(wait: InputWait) -> Advice | None:
    point = _point(wait)
    room = room_for_cache(wait, point) if point else None
    if point is None or room is None:
        return None
    names = " and ".join(dict.fromkeys(stage.kind.lower() for stage in reversed(point.moved)))
    why = "It draws nothing at random, and works each element out again in every epoch."
    fix = f"Put {wait.name} first, then .cache(), and only then the {names}; {room}."
    return Advice(why=why, fix=fix, effect=Effect(wait.after_first_epoch()))


def _movable_shuffles(job: Job, pipeline: Stages) -> Iterator[CachePoint]:
    """Yield each shuffle that only maps follow, as a place for a cache after the last of those that is safe."""
    for shuffle in (stage for stage in pipeline if stage.kind == "Shuffle" and stage.place):
        last = None
        for later in downstream(pipeline, shuffle):
            point = CachePoint(pipeline, later, (shuffle,))
            if later.kind not in ("Map", "ParallelMap") or may_be_cached(job, point).is_unsafe:
                break
            last = point
        if last and last.stage.place not in (None, shuffle.place):
            yield last


def changes(job: Job) -> Iterator[Change]:
    for pipeline in job.survey.pipelines:
        for point in _movable_shuffles(job, pipeline):
            yield searched_change(job, NAME, point)


def edit(wait: InputWait) -> Change | None:
    point = next(_movable_shuffles(wait.job, wait.pipeline), None)
    return cache_change(wait.job, NAME, point) if point else None


RULE = Rule(
    id="cache-then-shuffle",
    title="The same input work in every epoch",
    why=__doc__,
    finding="input-no-cache",
    symptoms=(InputWait,),
    priority=Priority.STRUCTURE + 1,
    results="changes",
    blockers=(OTHER_BACKEND,),
    assumptions=ASSUMPTIONS,
    search=Search(changes=changes, gain=lambda job: 0.95 * gains.of_cache(job), saves="input"),
    advise=advise,
    edit=edit,
    example=Example(
        before="""
            data = photos.shuffle(512).map(decode).batch(32)
            model.fit(data, epochs=4, verbose=2)
        """,
        after="""
            data = photos.map(decode).cache().shuffle(512).batch(32)
            model.fit(data, epochs=4, verbose=2)
        """,
    ),
)
