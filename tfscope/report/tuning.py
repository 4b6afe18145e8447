"""What `tfscope tune` tried, and what it proved."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from tfscope.report.comparison import Ratio
from tfscope.report.findings import Where
from tfscope.report.tabular import Tabular

Outcome = Literal["identical", "rounding", "changed", "unknown", "failed"]
OUT_OF_TIME = "the budget ran out"
NOT_TRIED = f"not tried: {OUT_OF_TIME}"
NOT_TIMED = f"not timed: {OUT_OF_TIME}"
NOT_CHECKED = "its results were not checked in time"
NOT_CONFIRMED = f"not confirmed: {OUT_OF_TIME}"


@dataclass(frozen=True)
class Trial:
    name: str
    remedy: str | None
    """None for a patch of the user's."""
    where: Where
    """In the source as it was given."""
    speedup: Ratio | None = None
    """Over the best before it. None if it was not timed."""
    results: Outcome = "unknown"
    kept: bool = False
    reason: str = ""
    checked_steps: int = 0
    """For how many steps `results` holds. With 0 they were not looked at."""
    by_hand: str | None = None
    """The change in words. Only results that earlier releases stored have it."""
    question: str | None = None
    """Set if it helps but is the user's call. A yes means that the change is safe."""
    patch: str | None = None
    """The path of such a change's own diff, which applies after the main one."""
    relies_on: list[str] = field(default_factory=list)
    """The files that must not change while the job runs, with `*` for any part of a name."""
    tried_with: list[str] = field(default_factory=list)
    """The changes that it was timed together with. `speedup` is then that of them all."""
    patch_directory: str | None = None
    """Where its own `patch` applies."""

    @property
    def is_waiting(self) -> bool:
        """Tell whether only the budget kept it from being timed."""
        return self.reason in (NOT_TRIED, NOT_TIMED)

    @property
    def awaits_proof(self) -> bool:
        """Tell whether it was timed as a gain, and the budget ran out before that was proved."""
        return self.reason in (NOT_CHECKED, NOT_CONFIRMED)


@dataclass(frozen=True)
class Projection:
    """The training that the job plans, or has been seen to do, at the measured speeds."""

    steps: int
    before_s: float
    after_s: float


@dataclass(frozen=True)
class WholeJob:
    """The projected training, with the job's start-up."""

    before_s: float
    after_s: float
    speedup: float


@dataclass(frozen=True)
class Rehearsal:
    """How far the original and the patched job were run side by side, with each pass over the data shortened."""

    complete: bool
    """Whether both ran to their end."""
    epochs: int
    """The passes that both made, in all the job's fits and loops."""
    of_epochs: int | None
    """The passes that the job is known to plan."""
    fits: int
    shortened: bool = True
    """False for a job so short that the check of its results ran all of it."""


@dataclass(frozen=True)
class Tuning(Tabular):
    TABLES = ("trials",)

    schema: int
    speedup: Ratio | None
    """The original's time over the patched source's, in the steady state. With no patch, it is the next part's."""
    results: Outcome
    patch: str | None
    trials: list[Trial]
    confirmed: bool = False
    """Whether `speedup` is from fresh runs after the search. Only earlier releases kept a change without that."""
    environment: dict[str, str] = field(default_factory=dict)
    """Variables that help."""
    environment_speedup: Ratio | None = None
    """What they add to the patch."""
    checked_steps: int = 0
    once_s: float = 0.0
    """What the changes add once, as in compiling."""
    pays_after_steps: int | None = None
    projection: Projection | None = None
    verdict: str | None = None
    """Where the original's time goes."""
    diff: str = ""
    applied: bool = False
    command: list[str] = field(default_factory=list)
    directory: str = ""
    sandbox: str = ""
    seconds: float = 0.0
    warnings: list[str] = field(default_factory=list)
    host: str = ""
    started: float | None = None
    """In Unix seconds."""
    rehearsal: Rehearsal | None = None
    """None if there is no patch, or there was no time to rehearse it."""
    working_directory: str = ""
    whole_job: WholeJob | None = None
    """None where the job's length is unknown."""
    patch_directory: str | None = None
    """Where `patch` applies."""
    package_patch: str | None = None
    """The path of a second diff, of installed packages, which applies in `package_directory`."""
    package_directory: str | None = None
    package_diff: str = ""
    package_speedup: Ratio | None = None
    """What it adds to `patch`."""
    ruled_out: dict[str, str] = field(default_factory=dict)
    """For each rule that has no trial, the reason."""
