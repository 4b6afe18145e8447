"""Workloads written down by hand, whose answers are known by arithmetic."""

from dataclasses import replace

import numpy as np

from tfscope.analyzers.advice import findings_in
from tfscope.analyzers.facts import Job
from tfscope.analyzers.timeline import Blame
from tfscope.analyzers.workload import EpochPart, Readings, StepRows, Workload
from tfscope.collectors.source.idioms import Idioms
from tfscope.collectors.source.statements import Statements
from tfscope.recording.model_notes import Fit
from tfscope.recording.notes import Process, Runtime, Site, SourceLine
from tfscope.report import Epoch
from tfscope.report.findings import Where

FILE, S = "/home/user/train.py", 10**9
FIT = Site(0, "train", "one_step_on_data", FILE, 50, "<module>", "fit")
KERAS_3, KERAS_2 = Fit(model=1, keras="3.16.0"), Fit(model=1, keras="2.22.0")


def blame(category, line=None, function=None, **where):
    return Blame(category, Where(FILE if line else None, line, function, **where))


def workload(train, *, steps=1000, epochs=10, batch=32, cores=4, cpu_s=None, fit=KERAS_3, phases=(), **fields):
    """Even steps and epochs, with 8 GB free. `train` is the seconds of training by blame."""
    by_phase = {"train": train, **dict(phases)}
    wall_ns = round(sum(sum(by_phase.get(each, {}).values()) for each in ("train", "eval", "between_epochs")) * S)
    edges, number = np.linspace(0, sum(train.values()) * S, steps + 1).astype(np.int64), np.arange(steps)
    rows = StepRows.of(
        start_ns=edges[:-1], end_ns=edges[1:], until_ns=edges[1:], epoch=number * epochs // steps + 1, batch_size=batch
    )
    each_ns, times = wall_ns // epochs, np.array([0, wall_ns])
    counters = {("memory.available_bytes", -1): Readings(times, np.array([8e9, 8e9]))}
    if cpu_s is not None:
        counters |= {
            (name, -1): Readings(times, np.array([0.0, cpu_s])) for name in ("cpu.process_s", "cpu.machine_busy_s")
        }
    work = Workload(
        end_ns=wall_ns,
        process=Process(mode="run", cores=cores, cpu_flags=("avx2",)),
        runtime=Runtime(),
        sites={0: FIT},
        calls={0: steps},
        trainings=[fit],
        probed=True,
        by_phase=by_phase,
        counted=[(0, wall_ns)],
        epochs=[
            EpochPart(i * each_ns, (i + 1) * each_ns, Epoch(i + 1, each_ns / S, steps // epochs, {}))
            for i in range(epochs)
        ],
        first_epoch={key: seconds / epochs for key, seconds in train.items()},
        steps=rows,
        durations=rows,
        counters=counters,
        windows=1,
        traced_steps=steps,
    )
    return replace(work, **fields)


def source(text):
    """Every line of a file, as the recorder would cite it."""
    file = Statements(text)
    idioms = Idioms(file)
    return {
        (FILE, at): SourceLine(FILE, at, line.strip(), file.function_at(at), file.library_at(at), **idioms.facts_at(at))
        for at, line in enumerate(file.lines, 1)
    }


def findings(work):
    return findings_in(Job.recorded(work))


def offered(work):
    """The findings that have a remedy, by its id, first to last."""
    return {finding.remedy.id: finding for finding in findings(work) if finding.remedy}
