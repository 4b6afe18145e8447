"""The three things that are done to a version of the job: check its results, profile it, and time it."""

from __future__ import annotations

import itertools
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tfscope.analyzers.compare.observed import Observed
from tfscope.analyzers.compare.turns import Kind, Log
from tfscope.analyzers.facts import Job
from tfscope.analyzers.facts.survey import Survey
from tfscope.analyzers.job.analysis import merged, reported
from tfscope.analyzers.workload import Workload
from tfscope.analyzers.workload.stretches import RankWorkloads
from tfscope.recording import InputError
from tfscope.report import Report
from tfscope.report.options import Options
from tfscope.storage.load import load
from tfscope.trials.compiler_caches import CompilerCaches
from tfscope.trials.copy import Copy, Failed, Mode, Place, Variant
from tfscope.trials.first_copy import run_first
from tfscope.trials.kept import KeptCopies
from tfscope.trials.lockstep import Match, Needs
from tfscope.trials.reference import Reference
from tfscope.tune.patches import Files
from tfscope.tune.proposals import Proposal, advised_in
from tfscope.tune.survey import real_path, survey_of

LEAST_STEPS = 12
# A kept baseline starts again once it has taken this share of the job's steps, or has run for this long.
LAST_SHARE = 0.6
LONGEST_CATCH_UP_S = 30.0
# The cache of XLA programs was seen to work from this TensorFlow on. With 2.15 it fails a job on the CPU.
SHARED_CACHE_RELEASE = (2, 22)
# Training, evaluation and prediction each compile for a whole batch and for the last one, and may do so twice.
FIRST_COMPILATIONS = 12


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
    def training_steps(self) -> int:
        return sum(steps for steps, kind in zip(self.log.steps, self.log.kind, strict=True) if kind == Kind.TRAIN)

    @property
    def steps_before_training(self) -> int:
        """Return the predictions that come first, as while an agent fills its memory. They are not its steady state."""
        if Kind.TRAIN not in self.log.kind:
            return 0
        return sum(self.log.steps[: self.log.kind.index(Kind.TRAIN)])

    @property
    def first_pass(self) -> int | None:
        """Its steps, if a second was seen to begin."""
        starts = np.flatnonzero(self.log.new_pass)
        return sum(self.log.steps[: starts[1]]) if len(starts) > 1 else None

    @property
    def step_s(self) -> float:
        stepping_s = sum(seconds for seconds, steps in zip(self.log.seconds, self.log.steps, strict=True) if steps)
        return max(stepping_s - self.log.warm_up_s, 0.0) / max(self.steps, 1)

    @property
    def usual_step_s(self) -> float | None:
        """Return the median, which leaves out the steps at which variables were saved."""
        each_s = [seconds / steps for seconds, steps in zip(self.log.seconds, self.log.steps, strict=True) if steps]
        return float(np.median(each_s)) if each_s else None

    @property
    def share_between_steps(self) -> float:
        """Return the share of the time that was not training, without the first of each kind, which is traced."""
        kinds, seconds = np.array(self.log.kind), np.array(self.log.seconds)
        seconds[np.unique(kinds, return_index=True)[1]] = 0
        return float(seconds[kinds != Kind.TRAIN].sum() / max(seconds.sum(), 1e-9))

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

    def after_first_epoch(self) -> Profile:
        """Return the same profile with the shares of the later epochs, in which a cache is full."""
        later = self.report.epochs[1:]
        ledger = {category: sum(epoch.ledger[category] for epoch in later) for category in self.report.ledger}
        wall_s = sum(ledger.values())
        if not wall_s:
            return self
        first = self.work.first_epoch
        seconds = {blame: max(each - first.get(blame, 0.0), 0.0) for blame, each in self.work.seconds.items()}
        findings = [each for each in self.report.findings if ledger[each.category] >= each.seconds / 2]
        report = replace(self.report, ledger=ledger, wall_s=wall_s, findings=findings)
        return replace(self, report=report, work=replace(self.work, by_phase={"train": seconds}))


class Laboratory:
    def __init__(self, place: Place, directory: Path) -> None:
        self.place = replace(place, caches=CompilerCaches())
        self.needs = Needs()
        self.own_failures: set[str] = set()
        """The errors that have ended the job both with and without a change."""
        self._logs = directory / "logs"
        self._logs.mkdir(exist_ok=True)
        earlier = (each.name.partition("-")[0] for each in self._logs.iterdir())
        self._numbers = itertools.count(max((int(each) for each in earlier if each.isdecimal()), default=0) + 1)
        self._profiles = directory / "profiles"
        self._original_profile = directory / "original-profile"
        self._kept = KeptCopies()

    @property
    def left_s(self) -> float:
        return self.place.deadline - time.monotonic()

    @property
    def _cold_place(self) -> Place:
        return replace(self.place, caches=None)

    def until(self, deadline: float) -> None:
        self.place = replace(self.place, deadline=deadline)

    def new_log(self, name: str) -> Path:
        return self._logs / f"{next(self._numbers):02}-{name}.log"

    def scout(self, variant: Variant, seconds: float, is_wanted: Callable[[Check], bool], log: Path) -> Check:
        """The first check: for `seconds`, and then while more `is_wanted`. It also shows what a copy needs."""

        def observe(copy: Copy) -> Check:
            copy.arrive()
            for turn in itertools.count():
                check = _check_of(copy)
                if copy.ended or (turn > 1 and check.steps >= LEAST_STEPS and not is_wanted(check)):
                    break
                if turn > 1 and check.steps > 3 and self.left_s < 3 * (sum(copy.log.seconds) - copy.log.warm_up_s):
                    break
                copy.turn(seconds if turn == 1 else 0.5 * bool(turn), steps=1, enough_s=np.inf if turn == 0 else 0)
            self.needs = Needs.of(copy)
            if self.place.caches:
                self.place.caches.serves_tensorflow = _can_share_tensorflows_cache(copy)
            copy.finish()
            return _check_of(copy)

        check, self.place = run_first(variant, self.place, log, "check", observe)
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

    def profile(
        self, variant: Variant, like: Check, seconds: float, surveys: bool
    ) -> tuple[Survey | None, Profile | None]:
        """Record `seconds` after the first step, and go as far as the check did where that is needed.

        A copy that `surveys` also shows where the variant makes its choices.
        """
        recording = self._profiles / str(len(list(self._profiles.glob("*"))) + 1)
        position = like.log.reached if surveys or like.first_pass or like.steps_before_training else 0
        try:
            mode: Mode = "survey" if surveys else "timing"
            with Copy(variant, self._cold_place, self.new_log("profile"), mode, recording) as copy:
                copy.arrive(self.needs.patience_s)
                while not copy.ended and not any(copy.log.steps):
                    copy.turn(patience_s=self.needs.patience_s)
                if not copy.ended:
                    copy.turn(seconds, position)
                copy.finish()
        except Failed as failure:
            copy = failure.copy
            if copy.log.reached < like.log.reached:  # a later error may be the job's own
                return None, None
        survey = survey_of(copy.facts, copy.layer, like.survey.ended) if surveys else None
        try:
            profile = profile_in(recording, variant.files, copy.layer)
        except InputError:
            return survey, None
        if not (variant.files or variant.environment or copy.layer):
            self._original_profile.write_text(recording.name)
        return survey, profile

    def earlier_profile(self) -> Profile | None:
        """Return the profile of the original that an earlier search has left in the directory."""
        try:
            return profile_in(self._profiles / self._original_profile.read_text(), {}, None)
        except (OSError, InputError):
            return None

    def fresh_match(self, before: Variant, after: Variant, stalls: bool) -> Match:
        """Return a match of copies that compile for themselves, as the user's job will."""
        return self._match(self._cold_place, (before, after), stalls, None)

    def _match(self, place: Place, variants: tuple[Variant, Variant], stalls: bool, kept: KeptCopies | None) -> Match:
        logs = self.new_log("before"), self.new_log("after")
        return Match(place, variants, logs, self.needs, stalls, kept, self.own_failures)

    def trial(
        self, before: Variant, after: Variant, stalls: bool, planned_steps: int | None, profile: Profile | None
    ) -> Match:
        """Return a match against the kept baseline. Stalls grow while a copy waits, so they need a fresh one.

        The compilers' caches would hide the cost of compiling again and again, so the `profile` has to rule that out.
        """
        compiles_once = profile is not None and sum(profile.work.compiling_calls.values()) <= FIRST_COMPILATIONS
        place = self.place if compiles_once else self._cold_place
        baseline = self._kept.find(before)
        if baseline and self.needs.together and self._is_worn_out(baseline, planned_steps):
            self._kept.end()
        return self._match(place, (before, after), stalls, None if stalls else self._kept)

    def _is_worn_out(self, baseline: Copy, planned_steps: int | None) -> bool:
        """Tell whether it is near its end, or so far on that catching up with it would cost more than a start."""
        if planned_steps and sum(baseline.log.steps) > LAST_SHARE * planned_steps:
            return True
        run_s = sum(baseline.log.seconds) - baseline.log.warm_up_s
        return run_s > max(LONGEST_CATCH_UP_S, 3 * (self.needs.startup_s + self.needs.warm_up_s))

    def has_baseline(self, variant: Variant) -> bool:
        return self._kept.find(variant) is not None

    def keep_only(self, variant: Variant) -> None:
        self._kept.end(but=variant)

    def end_baseline(self) -> None:
        self._kept.end()


def profile_in(recording: Path, files: Files, layer: Path | None) -> Profile:
    loaded = load([recording])
    options = Options()
    parts = [reported(RankWorkloads(rank, options)) for rank in loaded.ranks]
    work = max((part.work for part in parts), key=lambda work: work.step_count, default=Workload())
    report = merged(parts, options, loaded.warnings)
    return Profile(report, work, advised_in(Job.recorded(work)), files, layer)


def _can_share_tensorflows_cache(first: Copy) -> bool:
    release = tuple(map(int, re.findall(r"\d+", first.facts.get("versions", {}).get("tensorflow", ""))[:2]))
    survey = _check_of(first).survey
    uses_xla = any(fit.settings.jit_compile for fit in survey.fits) or any(call.jit for call in survey.calls)
    return uses_xla and release >= SHARED_CACHE_RELEASE


def _check_of(copy: Copy) -> Check:
    survey = survey_of(copy.facts, copy.layer, copy.ended)
    observed = Observed.from_report(copy.series, copy.facts)
    plan = tuple(copy.facts.get("plan", (None, None)))
    files = tuple(Path(real_path(file, copy.layer)) for file in copy.facts.get("training_files", ()))
    return Check(observed, survey, copy.log, plan, copy.reference, files)
