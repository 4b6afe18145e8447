"""A shuffle buffer is filled again from costly elements in every epoch. Cache before it.

A shuffle gives nothing until its buffer is full, so each epoch begins with a long wait.
"""

from __future__ import annotations

from tfscope.analyzers.facts.caches import CachePoint
from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.rules.pipeline._caching import ASSUMPTIONS, cache_change, room_for_cache
from tfscope.analyzers.simulator import Effect
from tfscope.analyzers.symptoms.input import ShuffleRefill


def _point(refill: ShuffleRefill) -> CachePoint | None:
    """The shuffle does no work itself, so the cache goes after the stage that feeds it."""
    return CachePoint(refill.pipeline, refill.upstream[1]) if len(refill.upstream) > 1 else None


def advise(refill: ShuffleRefill) -> Advice | None:
    point = _point(refill)
    room = room_for_cache(refill, point) if point else None
    if room is None:
        return None
    return Advice(fix=f"Add .cache() before {refill.name}; {room}.", effect=Effect(refill.after_first_epoch()))


def edit(refill: ShuffleRefill) -> Change | None:
    point = _point(refill)
    return cache_change(refill.job, "cache", point) if point else None


RULE = Rule(
    id="cache-before-shuffle",
    title="A shuffle buffer fills again",
    why=__doc__,
    symptoms=(ShuffleRefill,),
    priority=Priority.STRUCTURE + 2,
    results="identical",
    blockers=(OTHER_BACKEND,),
    assumptions=ASSUMPTIONS,
    tried_as="cache",
    advise=advise,
    edit=edit,
    example=Example(
        before="""
            data = photos.map(decode).shuffle(512).batch(16)
            model.fit(data, epochs=5, verbose=2)
        """,
        after="""
            data = photos.map(decode).cache().shuffle(512).batch(16)
            model.fit(data, epochs=5, verbose=2)
        """,
    ),
)
