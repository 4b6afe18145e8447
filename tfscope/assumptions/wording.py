"""Put what the analysis finds into a Verdict's words. `subject` is such as `the step`."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator

from tfscope.collectors.project.effects import Does, Effect
from tfscope.collectors.project.files import Files, is_in_a_package
from tfscope.collectors.project.scopes import dotted
from tfscope.collectors.project.state import Conflict
from tfscope.recording.notes import CallPlace
from tfscope.recording.verdicts import UNCHECKED, Verdict, unknown, unsafe
from tfscope.report.findings import Where

# A step that calls one of these depends on the optimizer itself.
_UPDATES = ("apply_gradients", "apply", "minimize")


def not_found(place: CallPlace) -> Verdict:
    if is_in_a_package(place.file):
        return unknown("it is in an installed package, whose code is not analysed", UNCHECKED.question)
    return unknown(f"the code at {Where(place.file, place.line)} could not be analysed", UNCHECKED.question)


def of_effects(files: Files, effects: list[Effect], wrong: Collection[Does], subject: str) -> Iterator[Verdict]:
    """Yield a verdict for each effect of a kind that is `wrong`, and for each that is unknown."""
    for effect in effects:
        reason = f"{subject} {effect.what} ({files.shown(effect.node)})"
        if effect.does in wrong and effect.does is Does.SHARE:
            yield unknown(reason, f"Can several threads run the code at {files.shown(effect.node)} at once?")
        elif effect.does in wrong and not effect.is_certain:
            place = files.shown(effect.node)
            yield unknown(
                f"one of the models that the job can choose {effect.what} ({place})",
                f"Does the model in use never run {place}?",
            )
        elif effect.does in wrong:
            yield unsafe(reason)
        elif effect.does is Does.UNKNOWN:
            question = f"Is the code at {files.shown(effect.node)} free of random draws and of side effects?"
            yield unknown(reason, question)


def of_conflict(files: Files, conflict: Conflict, subject: str) -> Verdict:
    place = files.shown(conflict.store)
    what = dotted(conflict.read)
    if conflict.by_library and isinstance(conflict.store, ast.Attribute):
        what = dotted(conflict.store)
    elif conflict.by_library and isinstance(conflict.read, ast.Attribute) and conflict.read.attr in _UPDATES:
        what = dotted(conflict.read.value)
    verb = "depends on" if conflict.by_library else "reads"
    if conflict.is_certain:
        return unsafe(f"{subject} {verb} {what}, which {place} changes later")
    question = f"Does {place} leave alone what {subject} reads, once training has begun?"
    return unknown(f"{subject} may read {what}, which {place} may change later", question)
