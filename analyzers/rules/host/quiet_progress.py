"""Keras's progress bar is updated after every short step. Print one line an epoch.

The bar converts each step's metrics to numbers, which also makes the host wait for the device.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Blocker, Change, Example, Priority, Rule
from tfscope.analyzers.rules.edits import SetArgument
from tfscope.analyzers.simulator import Effect
from tfscope.analyzers.symptoms.host import FileAccess

# These callbacks write nothing of their own.
_SILENT = {"History", "ProgbarLogger", "EarlyStopping", "ReduceLROnPlateau"}


def advise(writing: FileAccess) -> Advice | None:
    if not writing.in_fit or not _SILENT.issuperset(writing.fit.callbacks):
        return None
    return Advice(
        why="That is the progress bar, which is updated after every step.",
        fix="Pass verbose=2 to fit, for one line an epoch.",
        effect=Effect(writing.seconds),
    )


def edit(writing: FileAccess) -> Change | None:
    place = writing.fit_call
    if place is None:
        return None
    return Change(
        name="verbose=2",
        place=place,
        edits=(SetArgument(place, "fit", "verbose", "2", position=4),),
        side_effect="the job prints less",
        safe=True,
    )


RULE = Rule(
    id="quiet-progress",
    title="The progress bar",
    why=__doc__,
    symptoms=(FileAccess,),
    priority=Priority.GENERAL + 2,
    results="identical",
    blockers=(Blocker("The progress bar is already off.", lambda job: not job.fit.progress_bar),),
    advise=advise,
    edit=edit,
    example=Example(
        needs="a slow terminal, or a notebook",
        before="model.fit(x, y, epochs=2)",
        after="model.fit(x, y, epochs=2, verbose=2)",
    ),
)
