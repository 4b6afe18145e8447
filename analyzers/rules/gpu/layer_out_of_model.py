"""The GPU waits for launches, and one layer turns XLA off for the whole model. Move that layer to the input pipeline.

Keras 3 compiles a model with XLA only if every layer allows it, even with `jit_compile=True`. Random rotation, zoom,
crop and translation do not, and nor do the lookups. A model that is saved afterwards no longer has the layer.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules._compile_calls import layers_without_xla
from tfscope.analyzers.rules.blockers import EAGER_MODE, OTHER_BACKEND, UNDER_STRATEGY
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.gpu import LaunchWaits
from tfscope.report.findings import Where

# These lack XLA only because they use cuDNN, and are no work for an input pipeline.
_RECURRENT = ("LSTM", "GRU", "Bidirectional")


def advise(waits: LaunchWaits) -> Advice | None:
    layers = layers_without_xla(waits.job)
    if not layers or any(layer.kind in _RECURRENT for layer in layers):
        return None
    kinds = ", ".join(dict.fromkeys(layer.kind for layer in layers))
    first = layers[0]
    return Advice(
        why=f"XLA could fuse small kernels, but Keras turns it off for a model that has {kinds}.",
        fix=f"Take {kinds} out of the model, and apply it in a map of the dataset.",
        effect=AtStake(waits.cost_s),
        where=Where(first.file, first.line, first.function) if first.file else None,
    )


RULE = Rule(
    id="layer-out-of-model",
    title="One layer turns XLA off",
    why=__doc__,
    symptoms=(LaunchWaits,),
    priority=Priority.SETTING + 1,
    results="changes",
    blockers=(OTHER_BACKEND, UNDER_STRATEGY, EAGER_MODE),
    advise=advise,
    example=Example(
        needs="a GPU",
        setup="""
            images = tf.data.Dataset.from_tensor_slices((x.reshape(-1, 4, 8, 1), y)).batch(64)
            rotate, rest = keras.layers.RandomRotation(0.1), [keras.layers.Flatten(), keras.layers.Dense(8)]
        """,
        before="compiled(keras.Sequential([rotate, *rest])).fit(images, verbose=2)",
        after="""
            rotated = images.map(lambda image, label: (rotate(image), label), num_parallel_calls=tf.data.AUTOTUNE)
            compiled(keras.Sequential(rest)).fit(rotated.prefetch(1), verbose=2)
        """,
    ),
)
