"""Small eager ops run in the loop. Do them on the whole batch, or inside the step's `tf.function`.

An eager op costs tens of microseconds, however little it computes. Where Python goes through a tensor item by item
and needs only the values, `tune` converts the tensor to an array first.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfscope.analyzers.facts import Job
from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule, Search, gains
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.rules.edits import ConvertOnce
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.dispatch import EagerCalls
from tfscope.analyzers.symptoms.wording import at, code_name

# A line that has gone through a tensor this many times is in a loop.
IN_A_LOOP = 3


def advise(calls: EagerCalls) -> Advice | None:
    if (calls.site and calls.site.kind != "sync") or not calls.lines:
        return None
    if any(line.source.idiom for line in calls.lines):
        return None  # the rule for that idiom says more
    if calls.item_loop:
        why = f"A loop{at(calls.item_loop[0])} runs TensorFlow ops for one item at a time."
        fix = "Vectorise it as one op on the whole batch, or call .numpy() once on the whole tensor and loop over that."
        if _has_eager_step(calls):  # the loop may be under a tape, where numpy would cut the gradient
            fix = "If the items have one shape, stack them and use one op. Otherwise compile the loop with the step."
    elif calls.line_calling("tensorflow.constant", "tensorflow.convert_to_tensor"):
        why = "It converts data to a tensor each time."
        fix = "Convert the data once, before the loop, and slice that. A Python list is far slower than a numpy array."
    elif calls.line_calling(".update_state", ".result"):
        why = "A metric is updated eagerly, op by op."
        fix = "Call update_state inside the step's @tf.function, and result only once an epoch."
    else:
        why = ""
        fix = f"Move what {code_name(calls.where)} does into the step's @tf.function, or wrap it in one of its own."
    effect = AtStake(calls.cost_s + _ops_s(calls), perhaps_s=_gradients_s(calls))
    return Advice(why=why, fix=fix, effect=effect, gist="eager ops")


def _gradients_s(calls: EagerCalls) -> float:
    """Under a tape, each op in a loop has a backward pass, which is some part of the eager gradient's time."""
    lines = {(site.file, site.line) for site in calls.work.sites.values() if site.eager and site.name == "gradient"}
    seconds = calls.job.seconds_in("framework", "compute") if calls.item_loop else {}
    return sum(value for blame, value in seconds.items() if (blame.where.file, blame.where.line) in lines)


def _has_eager_step(calls: EagerCalls) -> bool:
    return bool(calls.work.training_site and calls.work.training_site.eager)


def _ops_s(calls: EagerCalls) -> float:
    """Return the time of the eager ops themselves, and of their dispatch where no line is known."""
    own = {(blame.where.file, blame.where.line) for blame in calls.seconds}
    has_eager_step = _has_eager_step(calls)
    seconds = 0.0
    for blame, value in calls.job.seconds_in("compute", "framework", "host").items():
        where = blame.where
        is_unplaced = where.file is None and (where.op is None or where.op.startswith("eager/"))
        if blame not in calls.seconds and ((where.file, where.line) in own or (is_unplaced and not has_eager_step)):
            seconds += value
    return seconds


def changes(job: Job) -> Iterator[Change]:
    if loops := job.survey.calls_of("tensor_items", at_least=IN_A_LOOP):
        edits = tuple(ConvertOnce(each.place, optional=True) for each in loops)
        yield Change(name="convert the tensor before the loop", place=loops[0].place, edits=edits)


RULE = Rule(
    id="fewer-eager-ops",
    title="Many small eager ops",
    why=__doc__,
    symptoms=(EagerCalls,),
    priority=Priority.STRUCTURE,
    results="rounding",
    blockers=(OTHER_BACKEND,),
    search=Search(changes=changes, gain=lambda job: 0.6 * gains.share_of(job, "framework", "host"), saves="host"),
    advise=advise,
    example=Example(
        before="""
            def scaled(rows):
                return tf.stack([row / tf.norm(row) for row in rows])

            for _ in range(100):
                train_step(scaled(tf.constant(x[:64])), y[:64])
        """,
        after="""
            @tf.function
            def scaled(rows):
                return rows / tf.norm(rows, axis=1, keepdims=True)

            for _ in range(100):
                train_step(scaled(x[:64]), y[:64])
        """,
    ),
)
