"""One concrete change to a job, which the report shows and `tune` tries."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tfscope.analyzers.facts import Job
from tfscope.analyzers.rules.edits import Edit
from tfscope.recording.model_notes import Fit
from tfscope.recording.notes import CallPlace
from tfscope.recording.verdicts import SAFE, Verdict
from tfscope.report.findings import Category


@dataclass(frozen=True, kw_only=True)
class Change:
    name: str
    """A few words for its row in `tune`'s table."""
    place: CallPlace | None = None
    edits: tuple[Edit, ...] = ()
    """There are none where the place is unknown, as it is for a call that was made before the probe came."""
    environment: Mapping[str, str] = field(default_factory=dict)
    fits: tuple[Fit, ...] = ()
    """The fits that it would affect. The rule's blockers are checked for each."""
    verdict: Verdict = SAFE
    """Whether the rule's assumptions hold until the job ends, apart from those that its edits judge."""
    not_tried: str | None = None
    """Why `tune` does not try it."""
    side_effect: str | None = None
    """What else it changes. `tune` then measures it, and leaves it as the user's call."""
    safe: bool = False
    """Whether it cannot change the results, and so may be kept for a job that does not repeat itself."""
    changes_precision: bool = False
    lowers_precision: bool = False
    """Whether `tune` needs --allow-precision to try it."""
    cures_stall: bool = False
    """Whether its gain is in TensorFlow's stall on dropping an iterator, which timing otherwise leaves out."""
    fills_after: int | None = None
    """For a cache: the steps of its first pass, or 0 if that is an epoch."""
    share_of_gain: float = 1.0
    """How much of the rule's predicted gain is this change's."""
    parts: tuple[str, ...] = ()
    """The parts of a loop whose time it saves, where that is not all that its search `saves`."""

    def with_places(self, moved: Callable[[CallPlace], CallPlace]) -> Change:
        """Return the same change with each of its places moved."""
        edits = []
        for edit in self.edits:
            places: dict[str, Any] = {
                name: moved(each) for name, each in vars(edit).items() if isinstance(each, CallPlace)
            }
            edits.append(replace(edit, **places))
        return replace(self, place=self.place and moved(self.place), edits=tuple(edits))


@dataclass(frozen=True, kw_only=True)
class Search:
    """Every place in a job where a rule's change could be made."""

    changes: Callable[[Job], Iterable[Change]]
    gain: Callable[[Job], float]
    """Predicts the share of the run that it would save. This only orders the trials."""
    saves: Category | None = None
    """The time that it saves, if it seldom harms. It is then tried together with changes that save other time."""
    undoes: str | None = None
    """The rule whose change it would take back."""


def set_variables(**values: object) -> Change:
    """Return the change that sets these environment variables."""
    environment = {name: str(value) for name, value in values.items()}
    return Change(name=" ".join(f"{name}={value}" for name, value in environment.items()), environment=environment)
