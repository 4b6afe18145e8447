"""The TensorBoard callback writes histograms, or writes for every batch. Turn those off.

A histogram reads and sorts every value of a weight, with eager ops.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.host import FileAccess


def advise(writing: FileAccess) -> Advice | None:
    fit = writing.fit
    if not writing.in_fit or not (fit.histograms or "TensorBoard" in fit.batch_callbacks):
        return None
    what = "histograms of all the weights" if fit.histograms else "for every batch"
    return Advice(
        why=f"TensorBoard writes {what}.",
        fix='Give the TensorBoard callback histogram_freq=0, update_freq="epoch".',
        effect=AtStake(writing.cost_s),
    )


RULE = Rule(
    id="tensorboard-less",
    title="TensorBoard writes too much",
    why=__doc__,
    symptoms=(FileAccess,),
    priority=Priority.GENERAL + 3,
    results="identical",
    advise=advise,
    example=Example(
        setup="model = compiled(build_model(width=768))",
        before="""
            board = keras.callbacks.TensorBoard("logs", histogram_freq=1)
            model.fit(x[:256], y[:256], epochs=10, verbose=2, callbacks=[board])
        """,
        after="""
            board = keras.callbacks.TensorBoard("logs", histogram_freq=0, update_freq="epoch")
            model.fit(x[:256], y[:256], epochs=10, verbose=2, callbacks=[board])
        """,
    ),
)
