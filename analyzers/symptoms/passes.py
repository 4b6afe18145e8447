"""Passes over the data that are longer, or come more often, than they need to."""

from __future__ import annotations

from dataclasses import dataclass

from tfscope.analyzers.simulator import Effect
from tfscope.analyzers.symptoms.base import Symptom
from tfscope.recording.notes import CallPlace, Site


@dataclass(frozen=True, kw_only=True, eq=False)
class Passes(Symptom):
    """Some passes over the data."""

    site: Site | None = None
    passes: int = 1
    steps: float = 0
    """The steps in one pass."""
    batch_size: int = 0
    data_steps: int | None = None
    """Where the data repeats, the steps that would read it once."""

    @property
    def fit_call(self) -> CallPlace | None:
        """Return the call of `fit` that runs these passes, if one does."""
        if self.site is None or self.site.api != "fit":
            return None
        return self.site.place

    @property
    def in_fit(self) -> bool:
        return self.site is not None and self.site.api == "fit"

    def fewer_steps(self, times: float, *categories: str) -> Effect:
        """Return the effect of running one step in this many. With `categories`, only their time shrinks."""
        shrinking = {blame: s for blame, s in self.seconds.items() if not categories or blame.category in categories}
        removed = {blame: seconds * (1 - 1 / times) for blame, seconds in shrinking.items()}
        return Effect(removed, whole_steps=True, out_of_s=sum(self.seconds.values()))


class ValidationLaps(Passes):
    """Each evaluation goes round its data several times."""

    id = "validation-laps"


class TrainingLaps(Passes):
    """An epoch has a step for each example, and so goes round its data several times."""

    id = "training-laps"


class RepeatedEpochs(Passes):
    """The dataset repeats once for each epoch, and every epoch reads all of that."""

    id = "repeated-epochs"


class ValidationDominates(Passes):
    """Validation takes much of the run."""

    id = "validation-dominates"


class SmallEvalBatches(Passes):
    """Evaluation runs in small batches, and is mostly dispatch."""

    id = "small-eval-batches"
