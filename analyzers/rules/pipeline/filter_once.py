"""A `filter` throws most of its input away, and does so again in every pass. Choose the elements once.

Each element that is dropped is still read, and still costs a call of the test. One filter for each class reads all of
the data once for each class.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.symptoms.input import InputWait
from tfscope.report.findings import Where

# A filter is the fault itself if it drops this share.
DROPPED_SHARE = 0.75


def _place_of_filter(wait: InputWait) -> Where | None:
    """Traces show like filters as one stage, so it is placed only if one line makes them all."""
    filters = {(stage.file, stage.line) for stage in wait.pipeline if stage.kind == "Filter"}
    if len(filters) != 1:
        return None
    where = Where(*filters.pop())
    source = wait.work.line_at(where)
    return Where(where.file, where.line, source.function if source else None, stage=wait.where.stage)


def advise(wait: InputWait) -> Advice | None:
    traced = wait.traced
    if traced is None or "Filter" not in traced.kind or wait.fills_cache:
        return None
    if wait.rival and wait.rival.is_map:  # which `drop-first` answers
        return None
    read = sum(stage.elements for stage in wait.work.pipeline if stage.parent == traced.name)
    if not traced.elements or traced.elements > (1 - DROPPED_SHARE) * read:
        return None
    return Advice(
        why=f"In the traces it read {read:,} elements to keep {traced.elements:,}.",
        fix=(
            "Split the data beforehand, and make each dataset from its own part, as with features[labels == wanted]. "
            "Where that cannot be done, call .cache() after the filter."
        ),
        effect=wait.without_share(1 - traced.elements / read),
        where=_place_of_filter(wait),
        gist="a filter that drops most of its input",
    )


RULE = Rule(
    id="filter-once",
    title="A filter that drops most of its input",
    why=__doc__,
    symptoms=(InputWait,),
    priority=Priority.SETTING + 1,
    results="identical",
    blockers=(OTHER_BACKEND,),
    assumptions=("The test gives the same for an element in every pass.",),
    advise=advise,
    example=Example(
        setup="groups = rng.integers(64, size=4096)",
        before="""
            data = tf.data.Dataset.from_tensor_slices((x, y, groups)).filter(lambda row, label, group: group == 0)
            data = data.map(lambda row, label, group: (row, label))
            model.fit(data.repeat().batch(32), steps_per_epoch=120, verbose=2)
        """,
        after="""
            data = tf.data.Dataset.from_tensor_slices((x[groups == 0], y[groups == 0]))
            model.fit(data.repeat().batch(32), steps_per_epoch=120, verbose=2)
        """,
    ),
)
