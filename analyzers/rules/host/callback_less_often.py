"""A callback does its work on every batch. Move the work to the end of the epoch.

Keras runs batch callbacks between steps, so the device waits for them.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.host._frequency import steps_in_epoch
from tfscope.analyzers.symptoms.host import SlowCallback
from tfscope.analyzers.symptoms.wording import code_name

EVERY_BATCHES = 100


def advise(callback: SlowCallback) -> Advice:
    name = code_name(callback.where)
    move = f"Move the work in {name} to" if name.startswith("on_") else f"Run {name} once an epoch, in"
    return Advice(
        fix=f"{move} on_epoch_end, or do it less often: only on every {EVERY_BATCHES}th batch.",
        effect=callback.less_often(min(steps_in_epoch(callback.job), EVERY_BATCHES)),
    )


RULE = Rule(
    id="callback-less-often",
    title="A slow callback",
    why=__doc__,
    symptoms=(SlowCallback,),
    priority=Priority.GENERAL + 5,
    results="identical",
    assumptions=("The callback does not change the model or its optimizer.",),
    advise=advise,
    example=Example(
        setup="scores = rng.random(500_000)",
        before="""
            class Report(keras.callbacks.Callback):
                def on_train_batch_end(self, batch, logs=None):
                    self.rank = np.argsort(scores + logs["loss"])[0]

            model.fit(x, y, batch_size=64, verbose=2, callbacks=[Report()])
        """,
        after="""
            class Report(keras.callbacks.Callback):
                def on_epoch_end(self, epoch, logs=None):
                    self.rank = np.argsort(scores + logs["loss"])[0]

            model.fit(x, y, batch_size=64, verbose=2, callbacks=[Report()])
        """,
    ),
)
