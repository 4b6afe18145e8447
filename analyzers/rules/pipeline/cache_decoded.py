"""One function both decodes and augments at random. Split it, and cache between the halves.

Decoding gives the same result in every epoch, but it cannot be cached while it shares a function with a random draw.
"""

from __future__ import annotations

from tfscope.analyzers.facts.pipelines import first_of
from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.rules.pipeline._caching import ASSUMPTIONS, bytes_in_pass, room_for
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.input import InputWait

_DECODING = ("Decode", "ReadFile", "ParseExample", "ParseSingle", "AudioSpectrogram", "RFFT")
# The function is worth splitting if decoding takes this share of it.
DECODING_SHARE = 0.5


def advise(wait: InputWait) -> Advice | None:
    if wait.stage is None or not wait.stage.random or wait.python or not wait.recurs:
        return None
    ops = wait.traced_ops
    share = sum(seconds for op, seconds in ops.items() if op.startswith(_DECODING)) / (sum(ops.values()) or 1)
    if share < DECODING_SHARE or first_of([*wait.upstream, *wait.downstream], "Cache"):
        return None
    if not room_for(wait.job, bytes_in_pass(wait, wait.upstream)):
        return None
    return Advice(
        why=(
            f"{share:.0%} of its time is decoding, which gives the same result in every epoch; only the rest is random."
        ),
        fix=f"Split {wait.name} in two: decode and resize, keep that with cache, and then shuffle and augment.",
        effect=AtStake(share * sum(wait.after_first_epoch().values())),
    )


RULE = Rule(
    id="cache-decoded",
    title="The same decoding in every epoch",
    why=__doc__,
    finding="input-no-cache",
    symptoms=(InputWait,),
    priority=Priority.STRUCTURE,
    results="identical",
    blockers=(OTHER_BACKEND,),
    assumptions=ASSUMPTIONS,
    advise=advise,
    example=Example(
        before="""
            data = photos.map(lambda photo, label: augment(*decode(photo, label)))
            model.fit(data.batch(32), epochs=4, verbose=2)
        """,
        after="""
            data = photos.map(decode).cache().map(augment)
            model.fit(data.batch(32), epochs=4, verbose=2)
        """,
    ),
)
