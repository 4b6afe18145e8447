"""A new iterator is made for each step. Make one, and go on reading it.

Each new iterator starts the pipeline from its beginning. It fills every buffer again, and without a shuffle it gives
the same first batch each time.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.input import InputWait
from tfscope.analyzers.symptoms.wording import at
from tfscope.report.text import counted

MIN_ITERATORS = 10


def advise(wait: InputWait) -> Advice | None:
    work = wait.work
    sites = [site for site in work.sites.values() if site.name == "iter" and site.api is None and site.file]
    site = max(sites, key=lambda site: work.calls.get(site.id, 0), default=None)
    made = work.calls.get(site.id, 0) if site else 0
    if site is None or made < max(work.step_count / 2, MIN_ITERATORS):
        return None
    where = work.where(site)
    seconds = wait.job.seconds_in("input")
    return Advice(
        why=(
            f"A new iterator is made{at(where)} {counted(made, 'time')}, and each starts the pipeline from its "
            "beginning."
        ),
        fix=(
            "Make the iterator once, before the loop (iter of the dataset, repeated), and call next on it in each step."
        ),
        effect=AtStake(sum(seconds.values())),
        where=where,
        seconds=seconds,
        gist="starting a new iterator for each step",
    )


RULE = Rule(
    id="iterate-once",
    title="A new iterator for each step",
    why=__doc__,
    finding="input-restarts",
    symptoms=(InputWait,),
    priority=Priority.MISTAKE + 1,
    results="changes",
    blockers=(OTHER_BACKEND,),
    advise=advise,
    example=Example(
        setup="data = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(4096).batch(32)",
        before="""
            for _ in range(100):
                train_step(*next(iter(data)))
        """,
        after="""
            batches = iter(data.repeat())
            for _ in range(100):
                train_step(*next(batches))
        """,
    ),
)
