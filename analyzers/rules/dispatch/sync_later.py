"""A line waits for the device's result in every step. Convert the value later.

While the host waits, it cannot prepare the next step, so the device then idles in its turn.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import Effect
from tfscope.analyzers.symptoms.dispatch import DeviceSync
from tfscope.analyzers.symptoms.wording import at


def advise(sync: DeviceSync) -> Advice:
    return Advice(
        fix=f"Keep the value as a tensor{at(sync.where)}, and convert it once an epoch or a step later.",
        effect=Effect(sync.seconds),
    )


RULE = Rule(
    id="sync-later",
    title="A wait for the device in every step",
    why=__doc__,
    symptoms=(DeviceSync,),
    priority=Priority.GENERAL,
    results="identical",
    assumptions=("The next step does not depend on the value.",),
    advise=advise,
    example=Example(
        setup="""
            model = compiled(build_model(width=1024))
            rows, labels = tf.constant(x[:512]), tf.constant(y[:512])
            train_step(rows, labels)
            tf.config.experimental.set_synchronous_execution(False)  # as on a GPU
            losses = []
        """,
        before="""
            for _ in range(60):
                time.sleep(0.02)  # the next batch arrives
                losses.append(float(train_step(rows, labels)))
        """,
        after="""
            for _ in range(60):
                time.sleep(0.02)  # the next batch arrives
                losses.append(train_step(rows, labels))
        """,
    ),
)
