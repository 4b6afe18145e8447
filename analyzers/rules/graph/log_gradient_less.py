"""A gradient is taken that updates no weight. Take it only when it is logged.

A second backward pass costs about as much as the first.
"""

from __future__ import annotations

from dataclasses import replace

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import Effect
from tfscope.analyzers.symptoms.model import ModelWork
from tfscope.analyzers.symptoms.wording import code_name

# The gradient is named from this share of the run.
GRADIENT_SHARE = 0.05


def advise(model: ModelWork) -> Advice | None:
    seconds = model.of_ops(lambda origin: origin.unapplied)
    site = model.work.training_site
    if site is None or model.share_of(seconds) < GRADIENT_SHARE:
        return None
    where = replace(model.work.where(site, named=True), op=model.place_of(seconds).op)
    return Advice(
        why=f"{code_name(where)} takes a second gradient in each step, and no weight is updated with it.",
        fix="If that gradient is only for logging, take it every 100th step, or log the one that is applied.",
        effect=Effect(seconds),
        where=where,
        seconds=seconds,
        gist="a gradient that is never applied",
    )


RULE = Rule(
    id="log-gradient-less",
    title="A second backward pass",
    why=__doc__,
    finding="second-backward-pass",
    symptoms=(ModelWork,),
    priority=Priority.STRUCTURE,
    results="identical",
    assumptions=("The second gradient is only logged.",),
    advise=advise,
    example=Example(
        setup="""
            model = compiled(build_model(width=768))
            weights = model.trainable_variables
        """,
        before="""
            @tf.function
            def step(rows, labels):
                with tf.GradientTape(persistent=True) as tape:
                    logits = model(rows)
                    loss, spread = LOSS(labels, logits), tf.math.reduce_variance(logits)
                norm = tf.linalg.global_norm(tape.gradient(spread, weights))
                model.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
                return norm

            norms = [step(x[:512], y[:512]) for _ in range(100)]
        """,
        after="""
            @tf.function
            def step(rows, labels):
                with tf.GradientTape() as tape:
                    loss = LOSS(labels, model(rows))
                gradients = tape.gradient(loss, weights)
                model.optimizer.apply_gradients(zip(gradients, weights))
                return tf.linalg.global_norm(gradients)

            norms = [step(x[:512], y[:512]) for _ in range(100)]
        """,
    ),
)
