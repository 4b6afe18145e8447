"""A costly map runs on elements that `skip`, `shard` or `filter` then drops. Drop them first.

A stage pulls every element through the stages before it, even one that it throws away.
"""

from __future__ import annotations

from tfscope.analyzers.facts.pipelines import downstream, first_of, upstream
from tfscope.analyzers.facts.survey import Stage
from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.symptoms.input import InputWait
from tfscope.analyzers.symptoms.wording import sentence_case, stage_name

# A stage that drops elements is worth moving if it drops this share.
DROPPED_SHARE = 0.25


def _skipped_share(wait: InputWait, stage: Stage) -> float:
    take = first_of(downstream(wait.pipeline, stage), "Take")
    kept = (take.cardinality if take else None) or stage.cardinality
    if stage.kind == "Shard":
        given = upstream(wait.pipeline, stage)[1].cardinality
        return 1 - kept / given if kept and given else 0.0
    kept = kept or wait.examples_in_epoch
    skipped = max(stage.count or 0, 0)
    return skipped / (skipped + kept) if kept else 0.0


def _filtered_share(wait: InputWait) -> float:
    made = wait.traced.elements if wait.traced else 0
    kept = next((stage.elements for stage in wait.traced_downstream if "Filter" in stage.kind), 0)
    return 1 - kept / made if made > kept > 0 else 0.0


def advise(wait: InputWait) -> Advice | None:
    if wait.stage is None or "Map" not in wait.stage.kind:
        return None
    for stage in wait.downstream:
        name = sentence_case(stage_name(stage))
        if stage.kind in ("Cache", "Repeat") or (stage.kind == "Shuffle" and not first_of(wait.downstream, "Skip")):
            break
        if stage.kind in ("Skip", "Shard") and (share := _skipped_share(wait, stage)) >= DROPPED_SHARE:
            return Advice(
                why=f"{name} comes after it, so {share:.0%} of what it makes is thrown away.",
                fix=(
                    f"Move {stage.kind.lower()} before {wait.name}, so that only the elements that are used are "
                    "worked on."
                ),
                effect=wait.without_share(share),
            )
        if stage.kind == "Filter" and (share := _filtered_share(wait)) >= DROPPED_SHARE:
            return Advice(
                why=f"{name} comes after it, and drops {share:.0%} of what it makes.",
                fix=f"Move the filter before {wait.name}, testing the label or the raw record in place of the result.",
                effect=wait.without_share(share),
            )
    return None


RULE = Rule(
    id="drop-first",
    title="Work on elements that are then dropped",
    why=__doc__,
    finding="input-drops-late",
    symptoms=(InputWait,),
    priority=Priority.STRUCTURE,
    results="identical",
    blockers=(OTHER_BACKEND,),
    advise=advise,
    example=Example(
        before="""
            data = photos.map(decode).shard(8, 0).batch(2)
            model.fit(data, verbose=2)
        """,
        after="""
            data = photos.shard(8, 0).map(decode).batch(2)
            model.fit(data, verbose=2)
        """,
    ),
)
