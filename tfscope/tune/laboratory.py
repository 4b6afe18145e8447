"""The three things that are done to a version of the job: check its results, profile it, and time it."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tfscope.analyzers.compare.observed import Observed
from tfscope.analyzers.compare.turns import Log
from tfscope.analyzers.facts import Job
from tfscope.analyzers.facts.survey import Survey
from tfscope.analyzers.job.analysis import merged, reported
from tfscope.analyzers.workload import Workload
from tfscope.analyzers.workload.stretches import RankWorkloads
from tfscope.recording import InputError
from tfscope.report import Report
from tfscope.report.options import Options
from tfscope.storage.load import load
from tfscope.trials.copy import Copy, Failed, Mode, Place, Variant
from tfscope.trials.first_copy import run_first
from tfscope.trials.lockstep import Match, Needs
from tfscope.trials.reference import Reference
from tfscope.tune.patches import Files
from tfscope.tune.proposals import Proposal, advised_in
from tfscope.tune.survey import real_path, survey_of

LEAST_STEPS = 12


@dataclass(frozen=True)
class Check:
    observed: Observed
    survey: Survey
    log: Log
    plan: tuple[int | None, int | None]
    reference: Reference | None = None
    """The original's variables, which a check that is like this one is given."""
    training_files: tuple[Path, ...] = ()
    """The job's own files that were on the stack when a step ended."""

    @property
    def steps(self) -> int:
        return sum(self.log.steps)

    @property
    def first_pass(self) -> int | None:
        """Its steps, if a second was seen to begin."""
        starts = np.flatnonzero(self.log.new_pass)
        return sum(self.log.steps[: starts[1]]) if len(starts) > 1 else None

    @property
    def step_s(self) -> float:
        each = [seconds / steps for seconds, steps in zip(self.log.seconds, self.log.steps, strict=True) if steps]
        return float(np.mean(each[1:] or each or [0]))

    @property
    def pass_steps(self) -> int | None:
        lengths = (pipeline[0].cardinality for pipeline in self.survey.pipelines)
        return self.first_pass or self.plan[1] or next(filter(None, lengths), None)

    @property
    def planned_steps(self) -> int | None:
        if self.survey.ended:
            return self.steps
        return self.plan[0] * self.pass_steps if self.plan[0] and self.pass_steps else None


@dataclass(frozen=True)
class Profile:
    report: Report
    work: Workload
    advised: list[Proposal]
    files: Files
    """The version that was profiled. With `layer`, it says what the places in `advised` refer to."""
    layer: Path | None


class Laboratory:
    def __init__(self, place: Place, directory: Path) -> None:
        self.place, self._directory, self._numbers = place, directory, itertools.count(1)
        self.needs = Needs()
        (directory / "logs").mkdir()

    @property
    def left_s(self) -> float:
        return self.place.deadline - time.monotonic()

    def until(self, deadline: float) -> None:
        self.place = replace(self.place, deadline=deadline)

    def new_log(self, name: str) -> Path:
        return self._directory / "logs" / f"{next(self._numbers):02}-{name}.log"

    def scout(self, variant: Variant, seconds: float, is_wanted: Callable[[Check], bool]) -> Check:
        """The first check: for `seconds`, and then while more `is_wanted`. It also shows what a copy needs."""

        def observe(copy: Copy) -> Check:
            copy.arrive()
            for turn in itertools.count():
                check = _check_of(copy)
                if copy.ended or (turn > 1 and check.steps >= LEAST_STEPS and not is_wanted(check)):
                    break
                if turn > 1 and check.steps > 3 and self.left_s < 3 * sum(copy.log.seconds):
                    break
                copy.turn(seconds if turn == 1 else 0.5 * bool(turn), steps=1, enough_s=np.inf if turn == 0 else 0)
            self.needs = Needs.of(copy)
            copy.finish()
            return _check_of(copy)

        check, self.place = run_first(variant, self.place, self.new_log("original"), "check", observe)
        return check

    def check(self, variant: Variant, like: Check, mode: Mode = "check") -> Check:
        """Run the same steps, each from the variables that the original had."""
        return self._check(variant, like, mode, like.reference)

    def check_afresh(self, variant: Variant, like: Check, mode: Mode) -> Check:
        """Run the same steps, and save a new reference."""
        return self._check(variant, like, mode, None)

    def _check(self, variant: Variant, like: Check, mode: Mode, follows: Reference | None) -> Check:
        with Copy(variant, self.place, self.new_log("check"), mode, follows=follows) as copy:
            copy.arrive(self.needs.patience_s)
            while not copy.ended and (like.survey.ended or copy.log.reached < like.log.reached):
                patience_s = self.needs.patience_s + 5 * sum(like.log.seconds)
                copy.turn(position=2**62 if like.survey.ended else like.log.reached, patience_s=patience_s)
            copy.finish()
            return _check_of(copy)

    def profile(self, variant: Variant, seconds: float, position: int) -> Profile | None:
        """For `seconds` after its first step, and at least to `position`. None if that shows nothing."""
        recording = self._directory / "profiles" / str(len(list(self._directory.glob("profiles/*"))) + 1)
        try:
            with Copy(variant, self.place, self.new_log("profile"), record=recording) as copy:
                copy.arrive(self.needs.patience_s)
                while not copy.ended and not any(copy.log.steps):
                    copy.turn(patience_s=self.needs.patience_s)
                if not copy.ended:
                    copy.turn(seconds, position)
                copy.finish()
            loaded = load([recording])
        except (Failed, InputError):
            return None
        options = Options()
        parts = [reported(RankWorkloads(rank, options)) for rank in loaded.ranks]
        work = max((part.work for part in parts), key=lambda work: work.step_count, default=Workload())
        report = merged(parts, options, loaded.warnings)
        return Profile(report, work, advised_in(Job.recorded(work)), variant.files, copy.layer)

    def match(self, before: Variant, after: Variant, stalls: bool) -> Match:
        return Match(self.place, (before, after), (self.new_log("before"), self.new_log("after")), self.needs, stalls)


def _check_of(copy: Copy) -> Check:
    survey = survey_of(copy.facts, copy.layer, copy.ended)
    observed = Observed.from_report(copy.series, copy.facts)
    plan = tuple(copy.facts.get("plan", (None, None)))
    files = tuple(Path(real_path(file, copy.layer)) for file in copy.facts.get("training_files", ()))
    return Check(observed, survey, copy.log, plan, copy.reference, files)
