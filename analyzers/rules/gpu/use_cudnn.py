"""An LSTM or a GRU has an argument for which cuDNN has no kernel. Go back to that argument's default.

cuDNN runs a whole sequence in a few kernels. Without it, each step of the sequence launches several small ones.
It needs `tanh` and `sigmoid`, a bias, no `recurrent_dropout` and no `unroll`. A GRU also needs `reset_after`.
Any of these but `unroll` changes the model, so `tune` does not try it.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.model import PART_SHARE, ModelWork


def advise(model: ModelWork) -> Advice | None:
    is_on_gpu = any(device.kind == "gpu" and device.in_use for device in model.work.devices)
    seconds = model.with_dispatch(lambda origin: origin.layer and origin.layer.off_cudnn)
    share = model.share_of(seconds)
    layer = model.commonest(seconds, lambda origin: origin.layer) if seconds else None
    if not is_on_gpu or share < PART_SHARE or layer is None or layer.off_cudnn is None:
        return None
    instead = " `dropout`, on its inputs, does not rule cuDNN out." if "dropout" in layer.off_cudnn else ""
    return Advice(
        why=(
            f"{share:.0%} of the run is recurrent layers that cannot use cuDNN. "
            f"The costliest, {layer.name}, has {layer.off_cudnn}."
        ),
        fix=f"Leave {layer.off_cudnn.partition('=')[0]} at its default, if the model can do without it.{instead}",
        effect=AtStake(sum(seconds.values())),
        where=model.place_of(seconds),
        seconds=seconds,
        gist="recurrent layers that cannot use cuDNN",
    )


RULE = Rule(
    id="use-cudnn",
    title="A recurrent layer cannot use cuDNN",
    why=__doc__,
    finding="gpu-no-cudnn",
    symptoms=(ModelWork,),
    priority=Priority.STRUCTURE,
    results="changes",
    blockers=(OTHER_BACKEND,),
    advise=advise,
    example=Example(
        needs="a GPU",
        before="layer = keras.layers.LSTM(128, recurrent_dropout=0.2)",
        after="layer = keras.layers.LSTM(128, dropout=0.2)",
    ),
)
