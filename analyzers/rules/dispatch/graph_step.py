"""A hand-written step runs op by op. Put it in a `tf.function`.

Each eager op costs tens of microseconds of Python, and a step has hundreds of them. A graph runs them all in one call.
The edit lifts the step out of its loop if need be. Where the job later changes something that the step reads, such
as which layers are trained, the edit traces the step again at that point. Prints, appends and numpy's work move
before or after the graph, and values that change are passed in. Where the step cannot be one graph, `tune` tries one
for the optimizer's update, and one for each model under the tape.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tfscope.analyzers.facts import Job
from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule, Search, gains
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.rules.edits import CompileModel, CompileStep, CompileUpdate
from tfscope.analyzers.simulator import AtStake, of_compiling
from tfscope.analyzers.symptoms.dispatch import EagerStep

# From this many calls of the model for each update, a step is a rollout, whose length may vary.
ROLLOUT_CALLS = 8
# An update that has run this many times is in a loop.
IN_A_LOOP = 3
# A graph for the update, or for the forward pass, saves about this share of what one for the whole step would.
PART_SHARE = 0.3


def _is_rollout(step: EagerStep) -> bool:
    models = [site for site in step.work.sites.values() if site.eager and site.kind == "model"]
    return sum(step.work.calls.get(site.id, 0) for site in models) >= ROLLOUT_CALLS * step.calls


def _beside_collecting_s(step: EagerStep) -> float:
    """The model's calls stay while collecting. What the step's loops do with each result goes into the batch."""
    models = {(site.file, site.line) for site in step.work.sites.values() if site.eager and site.kind == "model"}
    return sum(s for blame, s in step.in_loops.items() if (blame.where.file, blame.where.line) not in models)


def _is_one_function(step: EagerStep) -> bool:
    """Tell whether one function holds the whole step, and no loop around it."""
    functions = {site.function for site in step.work.sites.values() if site.eager and site.kind == "train"}
    source = step.work.line_at(step.where)
    return len(functions) <= 1 and step.where.function not in (None, "<module>") and not (source and source.loops)


def advise(step: EagerStep) -> Advice | None:
    if step.site is None or step.site.api:
        return None
    if _is_rollout(step):
        return Advice(
            why="The model is called many times for each update.",
            fix=(
                "Call the model outside the tape while collecting, and keep its inputs. Then run the forward pass on "
                "all of them as one batch, with the gradient and the update, in a @tf.function whose input_signature "
                "has None for the batch's length."
            ),
            effect=AtStake(step.cost_s, perhaps_s=_beside_collecting_s(step)),
            gist="dispatch in the eager step",
        )
    what = "Move the forward pass, the gradient, the update and any metrics into one function"
    if _is_one_function(step):
        what = f"Wrap {step.where.function}"
    effect = of_compiling(step.work, step.seconds, step.calls)
    return Advice(
        fix=(
            f"{what} with @tf.function. Pass it tensors or arrays, with a signature if their shapes vary, and keep "
            ".numpy() and Python bookkeeping outside it."
        ),
        effect=replace(effect, perhaps_s=effect.perhaps_s + sum(step.in_loops.values())),
        gist="dispatch in the eager step",
    )


def _whole_steps(job: Job) -> Iterator[Change]:
    if steps := job.survey.calls_of("eager_step", at_least=IN_A_LOOP):
        edits = tuple(CompileStep(each.place, each.values, each.dtype, optional=len(steps) > 1) for each in steps)
        yield Change(name="tf.function round the step", place=steps[-1].place, edits=edits, parts=("forward", "update"))


def changes(job: Job) -> Iterator[Change]:
    """Once a whole step is a graph, its parts are no longer seen."""
    yield from _whole_steps(job)
    if updates := job.survey.calls_of("eager_update", at_least=IN_A_LOOP):
        edits = tuple(CompileUpdate(each.place, optional=True) for each in updates)
        yield Change(
            name="tf.function round the update",
            place=updates[-1].place,
            edits=edits,
            parts=("update",),
            share_of_gain=PART_SHARE,
        )
    if calls := job.survey.calls_of("model_under_tape", at_least=IN_A_LOOP):
        models = tuple(
            CompileModel(each.place, shapes_vary=each.shapes_vary, is_under_tape=True, optional=True) for each in calls
        )
        yield Change(
            name="tf.function round the forward pass",
            place=calls[0].place,
            edits=models,
            parts=("forward",),
            share_of_gain=PART_SHARE,
        )


def edit(step: EagerStep) -> Change | None:
    if _is_rollout(step):
        return None
    return next(_whole_steps(step.job), Change(name="tf.function round the step"))


RULE = Rule(
    id="graph-step",
    title="A training step that runs eagerly",
    why=__doc__,
    symptoms=(EagerStep,),
    priority=Priority.STRUCTURE + 1,
    results="rounding",
    blockers=(OTHER_BACKEND,),
    assumptions=(
        "Nothing that the step reads from Python changes while the job runs, such as which layers are trained.",
    ),
    search=Search(changes=changes, gain=lambda job: 0.9 * gains.share_of(job, "framework"), saves="framework"),
    advise=advise,
    edit=edit,
    example=Example(
        before="""
            def step(rows, labels):
                with tf.GradientTape() as tape:
                    loss = LOSS(labels, model(rows))
                gradients = tape.gradient(loss, model.trainable_variables)
                model.optimizer.apply_gradients(zip(gradients, model.trainable_variables))

            for _ in range(150):
                step(x[:32], y[:32])
        """,
        after="""
            @tf.function
            def step(rows, labels):
                with tf.GradientTape() as tape:
                    loss = LOSS(labels, model(rows))
                gradients = tape.gradient(loss, model.trainable_variables)
                model.optimizer.apply_gradients(zip(gradients, model.trainable_variables))

            for _ in range(150):
                step(x[:32], y[:32])
        """,
    ),
)
