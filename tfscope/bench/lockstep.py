"""Compare each case with the first by letting copies of the two take turns."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path

from tfscope.analyzers.compare.comparison import verdict_of
from tfscope.analyzers.compare.turns import Timing
from tfscope.bench.plan import Case, Plan, Settings
from tfscope.bench.runner import MAX_ROUNDS, OnProgress
from tfscope.live.naming import RUNS
from tfscope.recording import InputError
from tfscope.recording.secrets import masked
from tfscope.report import SCHEMA
from tfscope.report.comparison import BenchCase, Benchmark, Comparison, Difference, FailedRun, Metric
from tfscope.report.text import duration
from tfscope.storage.tunings import claim
from tfscope.trials.choice import Wanted, choose
from tfscope.trials.copy import Copy, Failed, OutOfTime, Place, Variant
from tfscope.trials.first_copy import run_first
from tfscope.trials.lockstep import Match, Needs, refuse_ranks

LEAST_PAIRS = 4


class Lockstep:
    def __init__(self, plan: Plan, settings: Settings, output: Path | None, wanted: Wanted, network: bool) -> None:
        if plan.metrics or len(plan.cases) < 2:
            raise InputError("--lockstep takes two cases or more, and no metrics: its copies do not run to their end")
        for case in plan.cases:
            refuse_ranks(case.command.split())
        inside = Path(plan.directory).resolve()
        self._place = Place(choose(wanted, inside, network), inside, time.monotonic() + settings.budget_s)
        self._plan, self._settings, self._directory = plan, settings, claim(output, RUNS / "bench-lockstep")
        self._cases = [BenchCase(case.name, case.command, 0, {}, {}, [], [], {}) for case in plan.cases]
        self._comparisons: list[Comparison] = []
        self._warnings: list[str] = []

    def run(self, on_progress: OnProgress) -> None:
        cases, deadline = self._plan.cases, self._place.deadline
        on_progress(f"{cases[0].name}, alone", 0, len(cases))
        if (needs := self._scout()) is None:
            return
        for number in range(1, len(cases)):
            on_progress(f"{cases[number].name} against {cases[0].name}", number, len(cases))
            seconds = (deadline - time.monotonic()) / (len(cases) - number)
            place = replace(self._place, deadline=time.monotonic() + seconds)
            match = Match(
                place, (_variant(cases[0]), _variant(cases[number])), (self._log(0), self._log(number)), needs
            )
            self._compare(number, match, seconds, needs)

    def _log(self, number: int) -> Path:
        return self._directory / f"case-{number + 1}.log"

    def _scout(self) -> Needs | None:
        """One copy by itself shows how much memory a second would take."""
        first = self._plan.cases[0]

        def observe(copy: Copy) -> Needs:
            copy.arrive()
            for least_s in (0.0, 1.1):
                if not copy.ended:
                    copy.turn(least_s, steps=2, enough_s=float("inf"))
            if not any(copy.log.steps):
                raise InputError(f"{first.name} takes no steps that tfscope can see; leave out --lockstep")
            return Needs.of(copy)

        try:
            needs, self._place = run_first(_variant(first), self._place, self._log(0), "timing", observe)
            return needs
        except Failed as failure:
            self._fail(0, failure)
        except OutOfTime:
            self._warnings.append("The budget ran out before the first steps; raise --budget.")
        return None

    def _fail(self, number: int, failure: Failed) -> None:
        self._cases[number].failures.append(FailedRun(1, failure.status, str(self._log(number)), failure.said))

    def _compare(self, number: int, match: Match, seconds: float, needs: Needs) -> None:
        settings = self._settings
        pairs = settings.runs or max(min(LEAST_PAIRS, int(seconds / (3 * needs.startup_s + 5))), 1)
        stepping_s = max(seconds - pairs * (1.5 * needs.startup_s + 1), seconds / 3)

        def is_tight(each: Timing) -> bool:
            return not settings.runs and each.ratio.high / each.ratio.estimate <= 1 + settings.precision / 100

        try:
            found = match.time(stepping_s, is_tight, least_pairs=pairs, most_pairs=settings.runs or MAX_ROUNDS)
        except Failed as failure:
            return self._fail(number if failure.copy.variant is match.variants[1] else 0, failure)
        a, b = self._plan.cases[0].name, self._plan.cases[number].name
        if found is None:
            return self._warnings.append(f"Too few of the same steps of {a} and {b} were timed to compare them.")
        for side, case in enumerate((0, number)):
            runs, metrics, versions = len(match.pairs), {"step_s": found.step_s[side]}, match.versions[side]
            self._cases[case] = replace(self._cases[case], runs=runs, metrics=metrics, environment=versions)
        self._comparisons.append(_comparison(found, match, a, b))

    def report(self) -> Benchmark:
        directory = str(self._directory)
        return masked(Benchmark(SCHEMA, self._cases, self._comparisons, directory, self._warnings, lockstep=True))


def _variant(case: Case) -> Variant:
    return Variant(["sh", "-c", case.command.replace("{out}", '"$TFSCOPE_TRIAL/out"')])


def _comparison(found: Timing, match: Match, a: str, b: str) -> Comparison:
    before, after = match.versions
    differing = {
        name: Difference(before.get(name), after.get(name))
        for name in before | after
        if before.get(name) != after.get(name)
    }
    warnings = [f"{b} also takes {duration(found.once_s)} longer to start and warm up."] * (found.once_s > 1)
    if not match.together:
        warnings.append("The copies ran one after another, since they use a GPU or much memory. The interval is wider.")
    counts = [sorted((sum(pair.a.steps), sum(pair.b.steps))) for pair in match.pairs if pair.ended]
    if any(most > 1.5 * least for least, most in counts):
        warnings.append("They take different numbers of steps, and only the time of a step is compared.")
    if not (found.whole_passes or found.ended):
        warnings.append("No whole epoch after the first was timed, so validation and epoch ends may be left out.")
    metrics, runs = {"step_s": Metric(*found.step_s)}, (len(match.pairs), len(match.pairs))
    return Comparison(
        SCHEMA, verdict_of(found.ratio), found.ratio, [], metrics, differing, a, b, runs, warnings=warnings
    )
