"""A recurrent layer loops over short sequences on a CPU. Try `unroll=True`.

The loop costs several small ops for each step of the sequence, and keeps each step's values in lists for the gradient.
Written out, it does the same arithmetic without them, and takes longer to trace. On a GPU it would lose cuDNN, so the
edit unrolls only where there is none. A model that is saved keeps the setting that it was made with.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule
from tfscope.analyzers.rules.blockers import EAGER_MODE, OTHER_BACKEND
from tfscope.analyzers.rules.edits import UnrollLayer
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.model import PART_SHARE, ModelWork
from tfscope.recording.model_notes import BuiltLayer
from tfscope.recording.notes import CallPlace
from tfscope.report.findings import Where

# A longer loop takes too long to trace once it is written out.
MOST_TIME_STEPS = 64


def _looping_layers(model: ModelWork) -> list[BuiltLayer]:
    layers = dict.fromkeys(origin.layer for origin in model.work.origins.values() if origin.layer)
    return [each for each in layers if not each.unrolled and 1 < (each.time_steps or 0) <= MOST_TIME_STEPS]


def advise(model: ModelWork) -> Advice | None:
    layers = _looping_layers(model)
    places = {(each.file, each.line) for each in layers}
    seconds = model.with_dispatch(
        lambda origin: origin.layer and ((origin.layer.file, origin.layer.line) in places or origin.through == "rnn")
    )
    share = model.share_of(seconds)
    if not layers or not model.job.on_cpu or share < PART_SHARE:
        return None
    first = layers[0]
    return Advice(
        why=(
            f"{share:.0%} of the run is recurrent layers and their dispatch, "
            f"and {first.name} loops over only {first.time_steps} steps."
        ),
        fix="Try unroll=True in them, which helps most where they are narrow.",
        effect=AtStake(sum(seconds.values()), doubtful=True),
        where=Where(first.file, first.line, first.function),
        seconds=seconds,
        severity="info",
    )


def edit(model: ModelWork) -> Change | None:
    made = dict.fromkeys((each.file, each.line, each.kind) for each in _looping_layers(model))
    edits = tuple(UnrollLayer(CallPlace(file, line), kind, optional=True) for file, line, kind in made if file and line)
    return Change(name="unroll=True", place=edits[0].place, edits=edits) if edits else None


RULE = Rule(
    id="unroll-recurrent",
    title="A recurrent layer over short sequences",
    why=__doc__,
    finding="recurrent-loop",
    symptoms=(ModelWork,),
    priority=Priority.GENERAL,
    results="rounding",
    blockers=(OTHER_BACKEND, EAGER_MODE),
    assumptions=("The sequences keep their length.",),
    advise=advise,
    edit=edit,
    example=Example(
        setup="sequences = x.reshape(-1, 16, 2)",
        before="""
            lstm = keras.layers.LSTM(32)
            layers = [keras.Input((16, 2)), lstm, keras.layers.Dense(8)]
            compiled(keras.Sequential(layers)).fit(sequences, y, batch_size=64, epochs=12, verbose=2)
        """,
        after="""
            lstm = keras.layers.LSTM(32, unroll=not tf.config.list_physical_devices("GPU"))
            layers = [keras.Input((16, 2)), lstm, keras.layers.Dense(8)]
            compiled(keras.Sequential(layers)).fit(sequences, y, batch_size=64, epochs=12, verbose=2)
        """,
    ),
)
