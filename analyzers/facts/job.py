"""One job's measurements, settings and structure."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from tfscope.analyzers.facts.assumptions import Judge, stored_judge
from tfscope.analyzers.facts.recorded import survey_of
from tfscope.analyzers.facts.survey import Survey
from tfscope.analyzers.memory import memory_of
from tfscope.analyzers.memory.evidence import Evidence
from tfscope.analyzers.timeline import Blame, Seconds
from tfscope.analyzers.workload import LEDGER_PHASES, Workload
from tfscope.analyzers.workload.fits import current
from tfscope.recording.model_notes import Fit
from tfscope.recording.tables import StepKind
from tfscope.recording.verdicts import Judgement
from tfscope.report.findings import Category
from tfscope.report.health import Memory

# Less of the run than this is not worth a line in the report.
MENTION_SHARE = 0.03
# From this share of the run, a cost is a problem.
PROBLEM_SHARE = 0.10
# Other processes matter when they take this share of the job's cores.
OTHERS_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class Job:
    work: Workload
    """What was measured. It has no times if `tune` had no budget for a profile."""
    survey: Survey
    fit: Fit
    """The settings that advice goes by."""
    free_bytes: float | None = None
    """The least memory that the machine had free."""
    judge: Judge = field(default_factory=stored_judge)
    """Says whether an assumption holds until the job ends."""
    seen_step_s: float | None = None
    """What a step took in `tune`'s first copy, for where there is no profile."""

    @classmethod
    def recorded(cls, work: Workload, judgements: Iterable[Judgement] = ()) -> Job:
        """Return what a recording shows of a job."""
        fit = current(work)
        free = work.readings("memory.available_bytes").value
        return cls(work, survey_of(work, fit), fit, float(free.min()) if len(free) else None, stored_judge(judgements))

    @property
    def cores(self) -> float | None:
        return self.work.process.cores

    @property
    def on_cpu(self) -> bool:
        """Tell whether the job is known to have no accelerator."""
        return self.survey.accelerators == 0

    @property
    def others_cpu_s(self) -> float:
        """Return the CPU time that other processes used meanwhile."""
        own_s = self.work.change("cpu.process_s") or 0.0
        return (self.work.change("cpu.machine_busy_s") or own_s) - own_s

    @property
    def shares_its_cores(self) -> bool:
        return bool(self.cores and self.others_cpu_s >= OTHERS_SHARE * self.cores * self.work.wall_s > 0)

    @cached_property
    def training_steps(self) -> int:
        return int(self.work.steps.of_kind(StepKind.TRAIN).count.sum())

    @cached_property
    def median_step_s(self) -> float | None:
        steady = self.work.durations[self.work.durations.times.steady()]
        if not len(steady):
            return self.seen_step_s
        return steady.quantile(steady.times.seconds)

    @cached_property
    def run_s(self) -> float:
        """Return all the recorded time, with the start-up and shutdown that the ledger leaves out."""
        return sum(sum(seconds.values()) for seconds in self.work.by_phase.values())

    def matters(self, seconds: float) -> bool:
        """Tell whether this much time is worth a line in the report."""
        return seconds > 0 and seconds >= MENTION_SHARE * self.work.wall_s

    def seconds_in(self, *categories: Category) -> Seconds:
        return {blame: value for blame, value in self.work.seconds.items() if blame.category in categories}

    def phase_of(self, blames: Iterable[Blame]) -> str:
        """Return the phase in which most of this time was spent."""
        blames = list(blames)

        def seconds_in(phase: str) -> float:
            seconds = self.work.by_phase.get(phase, {})
            return sum(seconds.get(blame, 0) for blame in blames)

        return max(LEDGER_PHASES, key=seconds_in)

    @cached_property
    def memory(self) -> Memory:
        work = self.work
        start_ns, end_ns = (work.counted[0][0], work.counted[-1][1]) if work.counted else (1, 0)
        training = work.steps.of_kind(StepKind.TRAIN)
        evidence = Evidence(
            work.series,
            start_ns,
            end_ns,
            work.process,
            [(part.start_ns, part.index) for part in work.epochs],
            work.censuses,
            work.pipelines,
            work.trainings,
            work.retraces,
            work.graph_sizes,
            work.gpus,
            work.sites,
            work.lines,
            work.step_count / work.wall_s if work.wall_s else 0.0,
            work.process.mode != "passive",
            batch_sizes=list(zip(training.start_ns.tolist(), training.batch_size.tolist(), strict=True)),
            epoch_steps=[part.epoch.steps for part in work.epochs],
            took_steps=len(work.steps) > 0,
            job_ended=bool(work.ended and work.ended.job_ended),
        )
        return memory_of(evidence)
