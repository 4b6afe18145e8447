"""A loop in the graph takes one example at a time. Work on the whole batch.

Each turn of the loop dispatches its own small ops, which costs far more than their arithmetic.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.model import PART_SHARE, ModelWork
from tfscope.analyzers.symptoms.wording import at
from tfscope.analyzers.workload import Origin
from tfscope.report.findings import Where

# The turns of these do not depend on one another.
_INDEPENDENT = ("map_fn", "jacobian", "vectorized_map")


def _is_looped(origin: Origin) -> bool:
    return origin.loop is not None and origin.through != "rnn" and origin.part != "metrics"


def _turns_in_step(model: ModelWork) -> float:
    """Many of a loop's ops are in branches, or too brief to be traced every time, so a high count is taken."""
    work = model.work
    counts = sorted(op.count for op in work.ops if _is_looped(model.origin(f"{op.name}:{op.type}")))
    return counts[len(counts) * 9 // 10] / max(work.traced_steps, 1) if counts else 0


def advise(model: ModelWork) -> Advice | None:
    seconds = model.with_dispatch(_is_looped)
    share = model.share_of(seconds)
    if share < PART_SHARE:
        return None
    through = model.commonest(seconds, lambda origin: origin.through)
    turns = _turns_in_step(model)
    has_turn_for_each_example = 0.8 * model.batch_size < turns < 1.25 * model.batch_size
    if through not in _INDEPENDENT and not has_turn_for_each_example:
        return None
    where = model.place_of(seconds, lambda origin: origin.loop or Where())
    name = f"tf.{through}" if through in ("map_fn", "vectorized_map") else "a loop"
    other = ", or use tf.vectorized_map" if through in (None, "map_fn") else ""
    return Advice(
        why=f"{share:.0%} of the run is {name}{at(where)}, which turns about {turns:,.0f} times a step.",
        fix=(
            "Vectorise it: write the loop's body with ops that take the whole batch, by broadcasting or an "
            f"axis{other}."
        ),
        effect=AtStake(sum(seconds.values())),
        where=where,
        seconds=seconds,
        gist="a loop over examples",
    )


RULE = Rule(
    id="vectorise-graph",
    title="A loop over examples in the graph",
    why=__doc__,
    finding="graph-loop",
    symptoms=(ModelWork,),
    priority=Priority.STRUCTURE + 1,
    results="rounding",
    advise=advise,
    example=Example(
        before="""
            @tf.function
            def step(rows):
                train_step(tf.map_fn(lambda row: tf.sort(row) / tf.norm(row), rows), y[:512])

            for _ in range(120):
                step(x[:512])
        """,
        after="""
            @tf.function
            def step(rows):
                train_step(tf.sort(rows) / tf.norm(rows, axis=1, keepdims=True), y[:512])

            for _ in range(120):
                step(x[:512])
        """,
    ),
)
