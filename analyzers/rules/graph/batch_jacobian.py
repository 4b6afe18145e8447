"""A step works out the Jacobian of a whole batch. Use `batch_jacobian`.

`jacobian` gives the derivative of every example's output by every example's input. Where the examples do not depend on
one another, all but one block in each row is zeros, and the work grows with the square of the batch.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.model import PART_SHARE, ModelWork
from tfscope.analyzers.symptoms.wording import at
from tfscope.report.findings import Where


def advise(model: ModelWork) -> Advice | None:
    lines = [each for each in model.work.lines.values() if any(name.endswith(".jacobian") for name in each.calls or ())]
    seconds = model.of_ops(lambda origin: origin.through == "jacobian")
    if not lines or not seconds:
        return None
    # The gradient of a Jacobian is made by another line, but its ops are in the same vectorised scope.
    seconds |= {blame: value for blame, value in model.seconds.items() if "/pfor/" in (blame.where.op or "")}
    share = model.share_of(seconds)
    if share < PART_SHARE:
        return None
    where = Where(lines[0].file, lines[0].line, lines[0].function)
    place = at(where) if len(lines) == 1 else f"{at(where)} and elsewhere"
    return Advice(
        why=f"{share:.0%} of the run is the Jacobian{place}, with any gradient that is taken through it.",
        fix=(
            "If it is by the batch's inputs, and each example's output depends only on its own input, call "
            "tape.batch_jacobian. That leaves out the zeros between examples."
        ),
        effect=AtStake(sum(seconds.values())),
        where=where,
        seconds=seconds,
        gist="a Jacobian",
    )


RULE = Rule(
    id="batch-jacobian",
    title="The Jacobian of a whole batch",
    why=__doc__,
    finding="full-jacobian",
    symptoms=(ModelWork,),
    priority=Priority.STRUCTURE + 2,
    results="rounding",
    advise=advise,
    example=Example(
        before="""
            @tf.function
            def step(rows):
                with tf.GradientTape() as tape:
                    tape.watch(rows)
                    outputs = model(rows)
                slopes = tf.reduce_sum(tape.jacobian(outputs, rows), axis=2)
                train_step(rows + slopes[:, 0], y[:256])

            for _ in range(30):
                step(tf.constant(x[:256]))
        """,
        after="""
            @tf.function
            def step(rows):
                with tf.GradientTape() as tape:
                    tape.watch(rows)
                    outputs = model(rows)
                slopes = tape.batch_jacobian(outputs, rows)
                train_step(rows + slopes[:, 0], y[:256])

            for _ in range(30):
                step(tf.constant(x[:256]))
        """,
    ),
)
