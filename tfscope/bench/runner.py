"""Run the rounds. Each has every case once, in a new random order, so that a machine's drift falls on all alike."""

from __future__ import annotations

import random
import shlex
import signal
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from tfscope.analyzers.compare.comparison import Run, compare
from tfscope.bench.journal import LOG, RECORDING, Journal, Result
from tfscope.bench.metrics import read_metric, tail
from tfscope.bench.plan import Plan, Settings
from tfscope.live.launch import Launch
from tfscope.live.signals import Relay
from tfscope.recording import InputError, unique
from tfscope.recording.secrets import mask_text, masked
from tfscope.report import SCHEMA
from tfscope.report.comparison import BenchCase, Benchmark, Comparison, FailedRun
from tfscope.report.options import Options
from tfscope.storage.private import open_private
from tfscope.storage.runs import run_at

MIN_ROUNDS, MAX_ROUNDS = 3, 100
# A case that has failed this often, and never worked, is not tried again.
GIVE_UP_AFTER = 2
OnProgress = Callable[[str, int, int | None], None]
"""Told what runs next, how many runs are done, and how many there will be if that is known."""


class Runner:
    def __init__(self, plan: Plan, settings: Settings, journal: Journal, trace: bool = True) -> None:
        self._plan, self._settings, self._journal, self._trace = plan, settings, journal, trace
        self._runs: dict[tuple[int, int], Run] = {}

    def run(self, on_progress: OnProgress) -> None:
        """Raises KeyboardInterrupt if a signal stops it; the same call later carries on."""
        settings, journal = self._settings, self._journal
        total = settings.runs and (settings.runs + settings.warmup) * len(self._plan.cases)
        for round_ in range(1 - settings.warmup, (settings.runs or MAX_ROUNDS) + 1):
            done = {result.case for result in journal.results if result.round == round_}
            if not done and settings.runs is None and round_ > MIN_ROUNDS and self._is_enough():
                break
            waiting = [case for case in range(len(self._plan.cases)) if case not in done and not self._hopeless(case)]
            for case in random.sample(waiting, len(waiting)):
                what = f"run {round_}" if round_ > 0 else "warm-up"
                on_progress(f"{self._plan.cases[case].name}, {what}", len(journal.results), total)
                journal.add(self._run_once(case, round_))
        journal.finish()

    def _hopeless(self, case: int) -> bool:
        statuses = [result.status for result in self._journal.results if result.case == case]
        return len(statuses) >= GIVE_UP_AFTER and all(statuses)

    def _is_enough(self) -> bool:
        results = self._journal.results
        rounds = len({result.round for result in results})
        spent_s = sum(result.seconds for result in results)
        if spent_s * (rounds + 1) / max(rounds, 1) > self._settings.budget_s:
            return True
        return not self._too_wide(self._comparisons())

    def _too_wide(self, comparisons: list[Comparison]) -> list[Comparison]:
        return [c for c in comparisons if c.ratio.high / c.ratio.estimate > 1 + self._settings.precision / 100]

    def _run_once(self, case: int, round_: int) -> Result:
        directory = self._journal.clear(case, round_)
        command = self._plan.cases[case].command.replace("{out}", shlex.quote(str(directory.resolve())))
        began_s, place = time.time(), Path(self._plan.directory)
        shell = ["sh", "-c", command]
        with open_private(directory / LOG) as log, Relay(shell) as relay:
            launch = Launch(shell, directory / RECORDING, trace=self._trace, output=log, directory=place, relay=relay)
            status = launch.wait()
        if launch.signals & {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}:
            raise KeyboardInterrupt
        metrics, notes = {}, []
        for name, source in self._plan.metrics.items() if status == 0 else ():
            try:
                metrics[name] = read_metric(name, source, directory / LOG, place, began_s)
            except ValueError as error:
                notes.append(f"{self._plan.cases[case].name} gave no {name}: {error}.")
        return Result(case, round_, status, launch.seconds, metrics, notes)

    def _good(self, case: int) -> list[Result]:
        return [each for each in self._journal.results if each.case == case and each.round > 0 and each.status == 0]

    def _measured(self, case: int) -> list[Run]:
        for result in self._good(case):
            if (case, result.round) not in self._runs:
                self._runs[case, result.round] = self._read(result)
        return [self._runs[case, result.round] for result in self._good(case)]

    def _read(self, result: Result) -> Run:
        path = self._journal.directory(result.case, result.round) / RECORDING
        try:
            run = run_at(path, Options())
        except InputError:
            run = None
        if run is None or not run.side.units:  # no steps: it is timed as a whole, as a shell would time it
            run = Run.of_whole(result.seconds, run)
        return replace(run, metrics={**run.metrics, "total_s": result.seconds, **result.metrics})

    def _comparisons(self) -> list[Comparison]:
        cases, first = self._plan.cases, self._measured(0)
        later = [(case.name, self._measured(number)) for number, case in enumerate(cases) if number]
        return [compare(first, runs, cases[0].name, name) for name, runs in later if first and runs]

    def report(self) -> Benchmark:
        cases, comparisons = [self._case(number) for number in range(len(self._plan.cases))], self._comparisons()
        warnings = [note for result in self._journal.results for note in result.notes]
        warnings += [f"{case.name} has no successful run, so it is not compared." for case in cases if not case.runs]
        if self._settings.runs is None and self._too_wide(comparisons):
            warnings.append(
                f"It stopped before every interval was within ±{self._settings.precision:g}%; raise --budget."
            )
        return masked(Benchmark(SCHEMA, cases, comparisons, str(self._journal.path), unique(warnings)))

    def _case(self, number: int) -> BenchCase:
        case, runs, journal = self._plan.cases[number], self._measured(number), self._journal
        names = unique(name for run in runs for name in run.metrics)
        values = {name: [run.metrics[name] for run in runs if name in run.metrics] for name in names}
        failures = []
        for result in (each for each in journal.results if each.case == number and each.status):
            log = journal.directory(number, result.round) / LOG
            last = [line for line in (tail(log) if log.exists() else "").splitlines() if line.strip()][-1:]
            failures.append(FailedRun(result.round, result.status, str(log), mask_text("".join(last))[:300]))
        return BenchCase(
            case.name,
            case.command,
            len(runs),
            {name: float(np.mean(each)) for name, each in values.items()},
            {name: float(np.std(each, ddof=1)) for name, each in values.items() if len(each) > 1},
            [str(journal.directory(number, result.round) / RECORDING) for result in self._good(number)],
            failures,
            runs[0].environment if runs else {},
        )
