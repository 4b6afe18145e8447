"""A day-long recording's size, time to a verdict and cost of a live refresh; and the time to `tfscope --help`.

The day is a real stretch of a Keras job under `tfscope run`, repeated through the store's writer. Only the real
stretch has trace windows; a real day adds about a dozen.
"""

import argparse
import contextlib
import json
import shutil
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from tests.recorded import tfscope
from tfscope.live.continuation import notes_in, rewrite_notes, segments
from tfscope.recording.notes import Ended, Mark
from tfscope.recording.tables import Steps
from tfscope.storage import store
from tfscope.storage.rereading import Rereader
from tfscope.tui.choices import Choices
from tfscope.tui.study import Researcher
from tfscope.tui.subject import Subject

JOB = Path(__file__).with_name("timed_job.py")
DAY_S, REAL_S, FIRST_EPOCH = 86_400, 60, 2


def time_columns(table):
    return {name: values for name, values in table.columns().items() if name.endswith("_ns")}


def between(table, start_ns, end_ns):
    first, *_, last = list(time_columns(table).values()) * 2
    return table[(first >= start_ns) & (last <= end_ns)]


def moved(table, by_ns, by_epochs):
    table = replace(table, **{name: values + by_ns for name, values in time_columns(table).items()})
    return replace(table, epoch=table.epoch + by_epochs) if isinstance(table, Steps) else table


def extend_to_days(path, days=1):
    """Repeats the recording's later whole epochs, in segments as long as a recorder's."""
    [rank], [process] = store.read(path).ranks, store.process_directories(path)
    steps, last_epoch = rank.steps, int(rank.steps.epoch.max())
    start_ns, end_ns = (int(steps.start_ns[steps.epoch == epoch][0]) for epoch in (FIRST_EPOCH, last_epoch))
    tables = [between(table, start_ns, end_ns) for table in (steps, rank.calls, rank.samples, rank.counters)]
    length_ns, epochs, gap_ns = end_ns - start_ns, last_epoch - FIRST_EPOCH, rank.latest(Ended).time_ns - start_ns
    turns, together = days * DAY_S * 10**9 // length_ns, max(round(store.SEGMENT_S * 1e9 / length_ns), 1)
    marks = [
        mark for mark in rank.notes(Mark) if mark.kind.startswith("epoch") and FIRST_EPOCH <= mark.epoch < last_epoch
    ]
    store.SEGMENT_S = 0
    with contextlib.closing(store.Writer(path, process.name, resume=True)) as writer:
        for first in range(0, turns, together):
            shifts = [(gap_ns + turn * length_ns, (turn + 1) * epochs + 1) for turn in range(first, first + together)]
            for table in tables:
                writer.append(type(table).concat([moved(table, *shift) for shift in shifts]))
            writer.note(*(Mark(m.time_ns + ns, m.kind, m.epoch + later) for ns, later in shifts for m in marks))
        writer.note(Mark(end_ns + shifts[-1][0], "loop_end"))
        writer.note(Ended(end_ns + shifts[-1][0], True, 0))


def seconds(runs, *arguments):
    def once():
        began = time.perf_counter()
        tfscope(*arguments, check=True)
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(runs))


def refresh_ms(path):
    """CPU time of the terminal UI's refresh, on a recording whose recorder is still there."""
    researcher = Researcher(Subject("", Rereader(path)))
    times_s = []
    for _ in range(12):
        began = time.process_time()
        researcher.read()
        researcher.study(Choices())
        times_s.append(time.process_time() - began)
    return statistics.median(times_s[2:]) * 1e3


def as_live(path, copy):
    """A copy without the notes that say that it ended."""
    [process] = store.process_directories(shutil.copytree(path, copy))
    for segment, table in segments(process, "notes"):
        if any(kind == "Ended" for kind, _ in notes_in(table)):
            rewrite_notes(segment, [note for note in notes_in(table) if note[0] not in ("Ended", "Contents")])
    return copy


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    print(f"--help: {seconds(11, '--help'):.2f} s")
    for step_ms in (200,) if quick else (200, 10):
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "run")
            tfscope("run", "-q", "-o", path, "--", sys.executable, JOB, step_ms, REAL_S, check=True)
            minute_ms = refresh_ms(as_live(path, Path(directory, "minute")))
            extend_to_days(path)
            megabytes = sum(file.stat().st_size for file in path.rglob("*")) / 1e6
            first_s = seconds(1, "analyze", path)  # which stores the Workloads, as a recorder does as it goes
            report = json.loads(tfscope("analyze", "--json", path, check=True).stdout)
            if report["wall_s"] < 0.99 * DAY_S:
                raise SystemExit("the ledger does not cover the day")
            verdict_s, day_ms = seconds(5, "analyze", path), refresh_ms(as_live(path, Path(directory, "day")))
            print(f"{report['steps']['count']:,} steps, {megabytes:.0f} MB")
            print(f"  verdict in {verdict_s:.2f} s; in {first_s:.1f} s with no stored Workloads")
            print(f"  a live refresh: {minute_ms:.0f} ms after a minute, {day_ms:.0f} ms after a day")


if __name__ == "__main__":
    main()
