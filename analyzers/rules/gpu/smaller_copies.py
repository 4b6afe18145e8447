"""No kernel runs while data is copied. Send less, or send it ahead of time.

Images are a quarter of the size as uint8, and can be cast on the GPU.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.gpu import ExposedCopies


def advise(copies: ExposedCopies) -> Advice:
    has_gpu = any(device.kind == "gpu" for device in copies.work.devices)
    if copies.where.op == "MemcpyOther" or not has_gpu:
        fix = "Keep arrays in the memory where they are used: look for offloading to the host, and for resharding."
    elif copies.where.op != "MemcpyH2D":
        fix = "Reduce results on the GPU before fetching them, and fetch them less often."
    elif copies.fit.backend == "tensorflow" and not copies.fit.strategy:
        fix = (
            "Send smaller types (cast from uint8 on the GPU), or end the pipeline with "
            '.apply(tf.data.experimental.prefetch_to_device("/GPU:0")).'
        )
    else:
        fix = "Send smaller types (cast from uint8 on the GPU)."
    return Advice(fix=fix, effect=AtStake(copies.cost_s))


RULE = Rule(
    id="smaller-copies",
    title="Copies between host and device",
    why=__doc__,
    symptoms=(ExposedCopies,),
    priority=Priority.GENERAL,
    results="identical",
    advise=advise,
    example=Example(
        needs="a GPU",
        setup='pixels = rng.integers(256, size=(4096, 32), dtype="uint8")',
        before='result = model.predict(pixels.astype("float32") * np.float32(1 / 255), verbose=0)',
        after="result = keras.Sequential([keras.layers.Rescaling(1 / 255), model]).predict(pixels, verbose=0)",
    ),
)
