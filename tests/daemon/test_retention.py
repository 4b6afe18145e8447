"""Old detail goes first, and every epoch's summary stays."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tfscope
from tests.daemon.week import HOUR, STEPS_AN_EPOCH, S, record_hours
from tfscope.daemon import thinning
from tfscope.daemon.config import Config
from tfscope.daemon.retention import RETRY_NS, Cut, Retries, Usage, measure, plan
from tfscope.live.continuation import ContinuingWriter
from tfscope.recording.live_notes import EpochSummary
from tfscope.recording.notes import Ended, Process, Site, Thread, Window
from tfscope.recording.tables import Calls, Counters, FrameInterner, Samples, Steps
from tfscope.storage import manifest, store

START, MB, DAY = 1_700_000_000 * S, 2**20, 24 * HOUR


@pytest.mark.slow
def test_after_two_days_only_the_last_hours_are_detailed_but_every_epoch_is_summed_up(tmp_path):
    *_, usage = record_hours(tmp_path, START, 48, 2, Config(detail_hours=4))
    (rank,) = store.read(tmp_path).ranks
    epochs = rank.notes(EpochSummary)
    assert [epoch.epoch for epoch in epochs] == list(range(1, 48 * 7200 // STEPS_AN_EPOCH + 1))
    assert {(e.steps, e.end_ns - e.start_ns, round(e.mean_ms)) for e in epochs} == {(6000, 3000 * S, 500)}
    assert [epoch.lines for epoch in epochs[:40]] == [{"train.py:10": 2250, "train.py:20": 750}] * 40
    assert START + 42.9 * HOUR < rank.process.start_ns <= rank.steps.start_ns[0] <= START + 44 * HOUR
    assert (len(rank.frames), len(rank.notes(Ended)), usage.oldest_ns >= rank.process.start_ns) == (3, 1, True)


@pytest.mark.slow
def test_a_live_recording_stays_within_the_disk_limit(tmp_path):
    sizes = [usage.total_bytes for usage in record_hours(tmp_path, START, 16, 5, Config(max_disk_mb=1))]
    assert MB / 2 < max(sizes) <= MB
    assert store.read(tmp_path).ranks[0].steps.start_ns[-1] > START + 15.9 * HOUR


def usage(name, age_days, windows_mb, rows_mb):
    newest = START - age_days * DAY
    return Usage(Path(name), (windows_mb + rows_mb + 1) * MB, windows_mb * MB, rows_mb * MB, newest - HOUR, newest)


@pytest.mark.parametrize(
    ("limit_mb", "expected"),
    [
        (100, []),
        (41, [("old", "windows")]),
        (20, [("old", "windows"), ("live", "windows"), ("old", "detail")]),
        (1, [("old", "windows"), ("live", "windows"), ("old", "detail"), ("live", "detail"), ("old", "everything")]),
    ],
)
def test_windows_go_before_rows_and_rows_before_recordings(limit_mb, expected):
    usages = [usage("live", 0, 10, 10), usage("old", 5, 10, 10), usage("expired", 31, 0, 0)]
    cuts = plan(usages, [Path("live")], Config(max_disk_mb=limit_mb), START)
    assert [(cut.path.name, cut.what) for cut in cuts] == [("expired", "everything"), *expected]


def test_a_cut_that_achieved_nothing_waits_before_it_is_tried_again():
    retries, before, cuts = Retries(), usage("live", 0, 0, 10), [Cut(Path("live"), "detail", START)]
    assert retries.due(cuts, [before], START) == cuts
    assert retries.due(cuts, [before], START + S) == []
    assert retries.due(cuts, [before], START + RETRY_NS) == cuts
    assert retries.due(cuts, [replace(before, oldest_ns=START)], START + RETRY_NS + S) == cuts


def test_a_recording_too_short_to_sum_up_is_not_counted_on_to_make_room(tmp_path):
    manifest.create(tmp_path, [])
    writer = ContinuingWriter(tmp_path, "host-7")
    writer.append(Counters.of(time_ns=range(START, START + 60 * S, S), name="cpu.process_s"))
    writer.close()
    assert plan([measure(tmp_path)], [], Config(max_disk_mb=1e-6), START) == [Cut(tmp_path, "everything")]


def test_a_job_that_stopped_taking_steps_is_still_thinned(tmp_path):
    manifest.create(tmp_path, [])
    writer, starts_ns = ContinuingWriter(tmp_path, "host-7"), START + np.arange(100) * S
    times_ns = np.arange(START, START + 4 * HOUR, 5 * S)
    interner = FrameInterner()
    frame = interner.intern([("/job/train.py", 1, "<module>")])
    writer.note(Process(pid=7, mode="attach", start_ns=START), Thread(7, 1, "MainThread"), Site(0, "train", "step"))
    writer.append(interner.take())
    writer.append(Steps.of(start_ns=starts_ns, end_ns=starts_ns + S // 2, index=range(100)))
    writer.append(Calls.of(start_ns=starts_ns, end_ns=starts_ns + S // 2))
    writer.append(Samples.of(start_ns=times_ns, end_ns=times_ns + 5 * S, pid=7, thread=1, frame=frame))
    writer.append(Counters.of(time_ns=times_ns, name="cpu.process_s"))
    writer.close()
    Cut(tmp_path, "detail", START + 3 * HOUR).apply()
    report = tfscope.analyze(tmp_path)
    assert measure(tmp_path).oldest_ns >= START + 3 * HOUR
    assert (report.steps.count, report.wall_s) == (100, pytest.approx(4 * 3600))


def test_an_old_window_goes_with_its_note(tmp_path):
    manifest.create(tmp_path, [])
    writer = ContinuingWriter(tmp_path, "host-7")
    for time_ns in (1, 9):
        (tmp_path / f"plugins/profile/{time_ns}").mkdir(parents=True)
        writer.note(Window(time_ns, time_ns, time_ns, time_ns, f"plugins/profile/{time_ns}/host.xplane.pb"))
    writer.close()
    thinning.drop_windows(writer.directory, 5)
    assert [window.open_ns for window in store.read_notes(tmp_path, Window)] == [9]
    assert [run.name for run in tmp_path.glob("plugins/profile/*")] == ["9"]


def test_a_second_recorders_frames_and_sites_keep_their_meaning(tmp_path):
    manifest.create(tmp_path, [])
    for time_ns, function in enumerate(("first", "second")):
        writer, interner = ContinuingWriter(tmp_path, "host-7"), FrameInterner()
        frame = interner.intern([("a.py", 1, "main"), ("a.py", 2, function)])
        writer.append(interner.take())
        writer.append(Samples.from_rows([(time_ns, time_ns + 1, 7, 1, frame)]))
        writer.note(Site(0, "train", function))
        writer.append(Calls.from_rows([(time_ns, time_ns + 1, 0)]))
        writer.close()
    (rank,) = store.read(tmp_path).ranks
    names = {site.id: site.name for site in rank.notes(Site)}
    assert [names[site] for site in rank.calls.site] == ["first", "second"]
    stacks = [list(rank.frames.function[rank.frames.stack(frame)]) for frame in rank.samples.frame]
    assert stacks == [["main", "first"], ["main", "second"]]
