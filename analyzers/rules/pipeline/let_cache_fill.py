"""A cache is never read to its end, or is made anew, so the work before it is done again. Move it.

tf.data keeps a cache only once a pass has reached its end. Anything that stops a pass early discards it.
"""

from __future__ import annotations

from tfscope.analyzers.facts.caches import CachePoint
from tfscope.analyzers.facts.pipelines import downstream, first_of
from tfscope.analyzers.facts.survey import Stage
from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.rules.pipeline._caching import ASSUMPTIONS, cache_change, examples_of
from tfscope.analyzers.simulator import Effect
from tfscope.analyzers.symptoms.input import InputWait
from tfscope.analyzers.symptoms.wording import sentence_case, stage_name

# An epoch that reads less than this share of the examples does not reach the end.
WHOLE_SHARE = 0.9


def _take_after_cache(wait: InputWait) -> Stage | None:
    cache = first_of(wait.downstream, "Cache")
    stop = first_of(downstream(wait.pipeline, cache), "Take", "Repeat") if cache else None
    return stop if stop and stop.kind == "Take" else None


def _is_built_for_each_epoch(wait: InputWait, cache: Stage, before: list[Stage]) -> bool:
    work = wait.work
    lines = {stage.line for stage in before}
    tracing = [
        site for site in work.sites.values() if site.kind == "trace" and site.file == cache.file and not site.api
    ]
    return any(site.line in lines and work.calls.get(site.id, 0) >= len(work.epochs) for site in tracing)


def _is_filled_elsewhere(wait: InputWait, cache: Stage) -> bool:
    """Tell whether evaluation reads a branch of a cache that training may read to its end."""
    if not wait.feeds_evaluation or cache.place is None:
        return False
    others = (each for each in wait.job.survey.pipelines if each != wait.pipeline)
    shared = ((each, stage) for each in others for stage in each if (stage.kind, stage.place) == ("Cache", cache.place))
    return any(not first_of(downstream(each, stage), "Take") for each, stage in shared)


def advise(wait: InputWait) -> Advice | None:
    cache = first_of(wait.downstream, "Cache")
    if cache is None or not wait.recurs or _is_filled_elsewhere(wait, cache):
        return None
    before = [*wait.downstream[: wait.downstream.index(cache)], *wait.upstream]
    repeat = first_of(before, "Repeat")
    examples = examples_of(cache, before)
    read = wait.examples_in_epoch
    if take := _take_after_cache(wait):
        name = sentence_case(stage_name(take))
        why = f"{name} stops each pass early, and a cache that is not read to its end is discarded."
        fix = "Put take before cache, as in .take(n).cache(), so that the cache is filled to its end and kept."
    elif repeat and repeat.count in (-1, None):
        why = (
            f"{sentence_case(stage_name(repeat))} comes before the cache, so the cache never completes, and only grows."
        )
        fix = "Put cache before repeat, as in .cache().repeat(), so that the cache fills in the first pass."
    elif _is_built_for_each_epoch(wait, cache, before):
        why = "The dataset is built again for each epoch, and its cache with it."
        fix = "Build the dataset once, before the loop over epochs, so that its cache is kept."
    elif 0 < read < WHOLE_SHARE * examples and not first_of(downstream(wait.pipeline, cache), "Repeat"):
        reader = "Each evaluation" if wait.feeds_evaluation else "An epoch"
        why = f"{reader} reads {read:,} of its {examples:,} examples, so the cache never fills."
        fix = "Read the dataset to its end, or take only what an epoch reads before the cache: .take(n).cache()."
    else:
        return None
    return Advice(why=why, fix=fix, effect=Effect(wait.after_first_epoch()), gist="work that a cache was meant to keep")


def edit(wait: InputWait) -> Change | None:
    take = _take_after_cache(wait)
    if take is None:
        return None
    return cache_change(wait.job, "cache", CachePoint(wait.pipeline, take))


RULE = Rule(
    id="let-cache-fill",
    title="A cache that never fills",
    why=__doc__,
    finding="input-cache-unfilled",
    symptoms=(InputWait,),
    priority=Priority.MISTAKE,
    results="identical",
    blockers=(OTHER_BACKEND,),
    assumptions=ASSUMPTIONS,
    tried_as="cache",
    advise=advise,
    edit=edit,
    example=Example(
        before="""
            data = photos.map(decode).cache().take(320).batch(32)
            model.fit(data, epochs=6, verbose=2)
        """,
        after="""
            data = photos.map(decode).take(320).cache().batch(32)
            model.fit(data, epochs=6, verbose=2)
        """,
    ),
)
