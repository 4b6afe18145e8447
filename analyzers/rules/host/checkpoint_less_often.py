"""Saving checkpoints holds training up. Save less often.

Training stops while the weights are written. More work is then lost if the job dies between two checkpoints.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.host._frequency import EVERY
from tfscope.analyzers.symptoms.host import Checkpointing
from tfscope.report.text import counted


def advise(saving: Checkpointing) -> Advice | None:
    if "ModelCheckpoint" in saving.fit.batch_callbacks and saving.in_fit:
        fix = 'Give ModelCheckpoint save_freq="epoch", so that it saves less often.'
        return Advice(fix=fix, effect=saving.less_often(EVERY))
    work = saving.work
    saves = sum(work.calls.get(site.id, 0) for site in work.sites.values() if site.name == "checkpoint")
    if saves == 1:
        return None
    every = min(EVERY, saves or EVERY)
    best = " If it is the best model that is saved, keep its weights in memory instead, and save those at the end."
    return Advice(
        why=f"It saves {counted(saves, 'time')}." if saves else "",
        fix=f"Save less often: one time in {every}, and at the end.{best}",
        effect=saving.less_often(saves / (saves // every + 1) if saves > 2 else every),
    )


RULE = Rule(
    id="checkpoint-less-often",
    title="Checkpoints that are saved too often",
    why=__doc__,
    symptoms=(Checkpointing,),
    priority=Priority.GENERAL + 3,
    results="identical",
    advise=advise,
    example=Example(
        before="""
            saver = keras.callbacks.ModelCheckpoint("model.keras", save_freq=1)
            model.fit(x, y, batch_size=64, verbose=2, callbacks=[saver])
        """,
        after="""
            saver = keras.callbacks.ModelCheckpoint("model.keras", save_freq="epoch")
            model.fit(x, y, batch_size=64, verbose=2, callbacks=[saver])
        """,
    ),
)
