"""Most of each sequence of tokens is padding. Pad to the longest sequence, or in buckets.

The model does as much work on padding as on real tokens.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.model import PART_SHARE, ModelWork


def advise(model: ModelWork) -> Advice | None:
    fit = model.fit
    embeds = any(origin.layer and "Embedding" in origin.layer.kind for origin in model.work.origins.values())
    if not (embeds and fit.padded_to and fit.longest and fit.mean_length) or fit.mean_length > fit.padded_to / 2:
        return None
    padding = 1 - fit.mean_length / fit.padded_to
    seconds = model.of_ops(lambda origin: origin.part in ("forward", "backward") and not origin.table)
    wasted_s = sum(seconds.values()) * padding
    if wasted_s < PART_SHARE * model.work.wall_s:
        return None
    start = "Pad only to the longest sequence's length, or batch" if fit.longest <= fit.padded_to / 2 else "Batch"
    return Advice(
        why=(
            f"Sequences are padded to {fit.padded_to:,} tokens, but in a sample they have {fit.mean_length:,} on "
            f"average and {fit.longest:,} at most, so {padding:.0%} of what the model reads is padding."
        ),
        fix=f"{start} sequences of like length together (bucket_by_sequence_length), with None as the input's length.",
        effect=AtStake(wasted_s),
        where=model.place_of(seconds),
        seconds=seconds,
        gist="arithmetic that is mostly on padding",
    )


RULE = Rule(
    id="pad-less",
    title="Sequences that are mostly padding",
    why=__doc__,
    finding="padding",
    symptoms=(ModelWork,),
    priority=Priority.STRUCTURE,
    results="changes",
    advise=advise,
    example=Example(
        setup="""
            sentences = [rng.integers(1, 100, size=length) for length in rng.integers(20, 40, size=1024)]
            body = [keras.layers.Embedding(100, 64), keras.layers.Conv1D(128, 5), keras.layers.GlobalMaxPooling1D()]
            model = compiled(keras.Sequential([*body, keras.layers.Dense(8)]))
        """,
        before="""
            tokens = keras.utils.pad_sequences(sentences, maxlen=400)
            model.fit(tokens, y[:1024], epochs=2, verbose=2)
        """,
        after="""
            tokens = keras.utils.pad_sequences(sentences)
            model.fit(tokens, y[:1024], epochs=2, verbose=2)
        """,
    ),
)
