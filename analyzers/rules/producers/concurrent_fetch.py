"""Python waits for storage or the network while it makes a batch. Fetch several items at once.

A thread that waits holds neither a core nor the GIL, so many can wait side by side.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.input import InputWait
from tfscope.analyzers.symptoms.wording import code_name


def advise(wait: InputWait) -> Advice | None:
    if not wait.idle or not wait.python:
        return None
    return Advice(
        why="It spends that time waiting for storage or the network, not computing.",
        fix=(
            f"Have {code_name(wait.where)} fetch several items in parallel (a ThreadPoolExecutor), or copy the data to "
            "a local disk or into memory once."
        ),
        effect=AtStake(wait.cost_s),
    )


RULE = Rule(
    id="concurrent-fetch",
    title="Items that are fetched one at a time",
    why=__doc__,
    symptoms=(InputWait,),
    priority=Priority.LAST_RESORT + 2,
    results="identical",
    advise=advise,
    example=Example(
        setup="""
            from concurrent.futures import ThreadPoolExecutor

            def download(index):
                time.sleep(0.03)
                return x[index::64], y[index::64]
        """,
        before="""
            def batches():
                yield from map(download, range(64))

            model.fit(batches(), verbose=2)
        """,
        after="""
            def batches():
                with ThreadPoolExecutor(64) as pool:
                    yield from pool.map(download, range(64))

            model.fit(batches(), verbose=2)
        """,
    ),
)
