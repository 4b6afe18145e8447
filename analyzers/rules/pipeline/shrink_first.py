"""Colours are adjusted on whole images, which a later map crops or shrinks. Crop or shrink them first.

Adjusting hue or saturation converts every pixel to HSV and back.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.symptoms.input import InputWait
from tfscope.analyzers.symptoms.wording import stage_name

_COLOURING = ("Adjust", "RGBToHSV", "HSVToRGB")


def advise(wait: InputWait) -> Advice | None:
    ops = wait.traced_ops
    colouring_s = sum(seconds for op, seconds in ops.items() if op.startswith(_COLOURING))
    crop = next((stage for stage in wait.downstream if stage.crops), None)
    if wait.stage is None or crop is None or colouring_s <= sum(ops.values()) / 2:
        return None
    if not (wait.stage.element_bytes and crop.element_bytes) or 2 * crop.element_bytes > wait.stage.element_bytes:
        return None
    name = crop.function or stage_name(crop)
    dropped = 1 - crop.element_bytes / wait.stage.element_bytes
    return Advice(
        why=f"It adjusts the colours of whole images, and {name} then crops or resizes {dropped:.0%} of each away.",
        fix=f"Crop or resize first: move {name} before {wait.stage.function or wait.name}.",
        effect=wait.without_share(dropped),
    )


RULE = Rule(
    id="shrink-first",
    title="Work on pixels that are then cropped away",
    why=__doc__,
    finding="input-shrinks-late",
    symptoms=(InputWait,),
    priority=Priority.STRUCTURE,
    results="changes",
    blockers=(OTHER_BACKEND,),
    advise=advise,
    example=Example(
        setup="""
            images = labelled(tf.random.uniform([384, 384, 3]))

            def recolour(image, label):
                return tf.image.random_hue(tf.image.random_saturation(image, 0.5, 1.5), 0.1), label

            def shrink(image, label):
                return tf.image.resize(image, [4, 8]), label

            def flatten(image, label):
                return tf.reshape(image[..., 0], [32]), label
        """,
        before="model.fit(images.map(recolour).map(shrink).map(flatten).batch(16), verbose=2)",
        after="model.fit(images.map(shrink).map(recolour).map(flatten).batch(16), verbose=2)",
    ),
)
