"""Every row of an embedding table is worked on in each step. Keep its gradient and its update sparse.

A batch looks up few rows. A penalty on the whole table makes its gradient dense, and most optimizers update every row
and their state for every row.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.model import PART_SHARE, ModelWork, op_type
from tfscope.report.findings import Where

_PENALTIES = frozenset({"Square", "Abs", "L2Loss", "Sum", "Mul", "Pow"})


def _place_of_table(model: ModelWork, table_size: int | None) -> Where | None:
    layers = [origin.layer for origin in model.work.origins.values() if origin.looks_up == table_size]
    made = {Where(layer.file, layer.line, layer.function) for layer in layers if layer and layer.file}
    return made.pop() if len(made) == 1 else None


def advise(model: ModelWork) -> Advice | None:
    seconds = model.of_ops(lambda origin: origin.table)
    share = model.share_of(seconds)
    needs_every_row = any("MatMul" in (blame.where.op or "") for blame in seconds)
    if needs_every_row or share < PART_SHARE:
        return None
    table_size = model.commonest(seconds, lambda origin: origin.table)
    why = f"{share:.0%} of the run is ops on all {table_size:,} values of a lookup table"
    sparse = "SGD without momentum" if model.fit.is_keras_3 else "SGD without momentum, or Adagrad"
    forward = model.of_ops(lambda origin: origin.table and origin.part == "forward")
    if any(op_type(blame).removeprefix("_Mkl") in _PENALTIES for blame in forward):
        why += ": a penalty on all of it makes its sparse gradient dense."
        fix = (
            "Penalise only the rows that are looked up (activity_regularizer in place of embeddings_regularizer), "
            "or drop it"
        )
        if model.fit.optimizer not in ("SGD", None):
            fix += f", and give the table an optimizer with sparse updates ({sparse})"
    else:
        why += f": {model.fit.optimizer or 'the optimizer'} updates every row, and its state for every row."
        fix = (
            f"Update the embedding table with an optimizer that touches only the rows in use ({sparse}; no weight "
            "decay or clipping), or make the table smaller"
        )
    cost_s = sum(seconds.values())
    # Another optimizer does away with this one's other ops too, and each op that goes takes its dispatch with it.
    replaced = model.with_dispatch(lambda origin: origin.table or origin.part == "optimizer")
    return Advice(
        why=why,
        fix=f"{fix}.",
        effect=AtStake(cost_s, perhaps_s=max(sum(replaced.values()) - cost_s, 0.0)),
        where=_place_of_table(model, table_size) or model.place_of(seconds),
        seconds=seconds,
        gist="dense work on an embedding table",
    )


RULE = Rule(
    id="sparse-updates",
    title="A dense update of an embedding table",
    why=__doc__,
    finding="dense-table-update",
    symptoms=(ModelWork,),
    priority=Priority.STRUCTURE,
    results="changes",
    advise=advise,
    example=Example(
        setup="ids = rng.integers(100_000, size=4096)",
        before="""
            table = keras.layers.Embedding(100_000, 32, embeddings_regularizer="l2")
            model = compiled(keras.Sequential([table, keras.layers.Dense(8)]))
            model.fit(ids, y, epochs=2, verbose=2)
        """,
        after="""
            table = keras.layers.Embedding(100_000, 32, activity_regularizer="l2")
            model = compiled(keras.Sequential([table, keras.layers.Dense(8)]))
            model.fit(ids, y, epochs=2, verbose=2)
        """,
    ),
)
