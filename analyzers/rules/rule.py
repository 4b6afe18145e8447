"""What a rule is made of."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from inspect import cleandoc
from typing import Any, Literal

from tfscope.analyzers.facts import Job
from tfscope.analyzers.rules.change import Change, Search
from tfscope.analyzers.simulator import AtStake, Effect
from tfscope.analyzers.symptoms.base import Symptom
from tfscope.analyzers.timeline import Seconds
from tfscope.report.findings import Results, Severity, Where


class Priority(IntEnum):
    """Which rule wins where two would give the same finding: the more specific. Add 1 to 9 to rank within a level."""

    MISTAKE = 50
    """It mends a mistake. Every other rule for the symptom would only soften that, and is left out."""
    SETTING = 40
    """It names the one setting or call that is the cause."""
    STRUCTURE = 30
    """It goes by how the step or the pipeline is put together."""
    LINE = 20
    """It recognises what the costly line does."""
    GENERAL = 10
    """It fits most cases of its symptom."""
    LAST_RESORT = 0
    """It is offered only where no other rule gains much."""


@dataclass(frozen=True, kw_only=True)
class Advice:
    """What a rule says about one symptom."""

    fix: str
    effect: Effect | AtStake | None
    """What the simulator turns into a saving. With None, no saving is claimed."""
    why: str = ""
    """It follows the symptom's evidence."""
    where: Where | None = None
    """Given where the rule knows a better place than its symptom does."""
    seconds: Seconds | None = None
    """Given where the rule is about only a part of the symptom's time. `why` is then all of the evidence."""
    gist: str | None = None
    """What the time is, in a few words, for the headline."""
    title: str | None = None
    """Given where the rule's own title would claim more than is known."""
    severity: Severity | None = None


@dataclass(frozen=True)
class Blocker:
    """Something about a job that rules a change out, for the report and for `tune` alike."""

    reason: str
    applies: Callable[[Job], object]
    detail: Callable[[Job], str] | None = None
    """The reason for this job. `tune` lists a change as not tried only if its blocker has one."""


@dataclass(frozen=True, kw_only=True)
class Example:
    """A few lines with and without the fault. The manual shows them, and they are the rule's test."""

    before: str
    after: str
    setup: str = ""
    """What both need, beyond tests/rules/prelude.py."""
    needs: str | None = None
    """What it takes to raise the rule, such as "a GPU". The test then uses a written-down Workload."""
    language: Literal["python", "sh"] = "python"
    runs_in_tests: bool = True
    """False for Python that needs a package which the tests do not install."""

    def __post_init__(self) -> None:
        for name in ("before", "after", "setup"):
            object.__setattr__(self, name, cleandoc("\n" + getattr(self, name)))


@dataclass(frozen=True, kw_only=True)
class Rule:
    id: str
    """A slug that never changes. The rule's file has the same name."""
    title: str
    """What is wrong. It heads the rule's findings, and its page in the manual."""
    why: str
    """The text of that page, which is the docstring of the rule's file."""
    symptoms: tuple[type[Symptom], ...]
    priority: int
    results: Results
    example: Example
    advise: Callable[[Any], Advice | None]
    """Is given one of `symptoms`, and returns None unless the rule fits it."""
    finding: str | None = None
    """The `id` of its findings. A rule that has its own does not compete with those that take their symptom's."""
    blockers: tuple[Blocker, ...] = ()
    assumptions: tuple[str, ...] = ()
    """What must stay true until the job ends."""
    edit: Callable[[Any], Change | None] | None = None
    """Is given a symptom that the rule fits, and returns None if a person has to make the change."""
    search: Search | None = None
    """What `tune` tries in place of `edit`, for a change that can be worth a trial with no symptom."""
    tried_as: str | None = None
    """Another rule, whose `search` already covers this one's edit."""

    @property
    def is_tried_by_tune(self) -> bool:
        """Tell whether `tune` can try it. An edit that changes what is learnt is only shown."""
        return bool(self.search or self.tried_as or (self.edit and self.results != "changes"))

    def gives_finding(self, id: str) -> bool:
        """Tell whether its findings have this id, where that does not depend on the job."""
        return id == self.finding if self.finding else any(kind.id == id for kind in self.symptoms)

    def blocker_in(self, job: Job) -> Blocker | None:
        return next((blocker for blocker in self.blockers if blocker.applies(job)), None)

    def advice_for(self, symptom: Symptom) -> Advice | None:
        if not isinstance(symptom, self.symptoms) or self.blocker_in(symptom.job):
            return None
        return self.advise(symptom)

    def blocked_fit(self, job: Job, change: Change) -> tuple[Blocker, Job] | None:
        """Return the first blocker that holds for any fit which the change would affect, with that fit's job."""
        for affected in [replace(job, fit=fit) for fit in change.fits] or [job]:
            if blocker := self.blocker_in(affected):
                return blocker, affected
        return None

    def searched_changes(self, job: Job) -> Iterator[Change]:
        """Yield what its `search` finds, after the blockers."""
        for change in self.search.changes(job) if self.search else ():
            match self.blocked_fit(job, change):
                case None:
                    yield change
                case blocker, affected if blocker.detail:
                    yield replace(change, not_tried=blocker.detail(affected))
