"""A recording on disk."""

import json
import os
import resource
import signal

import numpy as np
import pyarrow as pa
import pytest

from tfscope.recording import InputError
from tfscope.recording.notes import Ended, Notice
from tfscope.recording.tables import Counters, Steps
from tfscope.storage import manifest, segments, store


def steps(first, count):
    return Steps.of(start_ns=np.arange(first, first + count) * 10, end_ns=np.arange(first, first + count) * 10 + 5)


@pytest.fixture
def writer(tmp_path):
    manifest.create(tmp_path / "r", ["job"])
    return store.Writer(tmp_path / "r", "host-1")


def test_it_is_private_and_can_be_read_while_it_is_written(writer):
    writer.append(steps(0, 3))
    writer.append(Counters.of(time_ns=[1, 2], name=["a", "é"], value=[0.5, 2]))
    recording = store.read(writer.recording)
    assert (recording.live, len(recording.ranks[0].steps), list(recording.ranks[0].counters.name)) == (
        True,
        3,
        ["a", "é"],
    )
    assert writer.recording.stat().st_mode & 0o777 == 0o700


def test_rows_come_back_in_order_across_segments(writer, monkeypatch):
    monkeypatch.setattr(store, "SEGMENT_S", 0)
    for first in range(0, 120, 10):
        writer.append(steps(first, 10))
    writer.note(Ended(1, True))
    writer.close()
    recording = store.read(writer.recording)
    assert (recording.ranks[0].steps.start_ns.tolist(), recording.live) == (list(range(0, 1200, 10)), False)


def test_a_later_row_corrects_the_rows_that_it_covers(writer):
    writer.append(steps(0, 4))
    writer.append(Steps.of(start_ns=[10], end_ns=[99]))
    assert store.read(writer.recording).ranks[0].steps.end_ns.tolist() == [5, 99]


def test_a_segment_cut_anywhere_keeps_its_whole_batches(writer):
    writer.append(steps(0, 5))
    [segment] = writer.directory.iterdir()
    whole = segment.stat().st_size
    writer.append(steps(5, 5))
    data = segment.read_bytes()
    for length in range(0, len(data), 13):
        segment.write_bytes(data[:length])
        assert len(store.read(writer.recording).ranks[0].steps) == (5 if length >= whole else 0)


def test_a_full_disk_loses_rows_but_neither_notes_nor_what_follows(writer):
    writer.append(steps(0, 5))
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        writer.append(steps(5, 1000))
        writer.note(Notice("x" * 9000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    writer.append(steps(2000, 2))
    writer.close()
    [rank] = store.read(writer.recording).ranks
    assert (writer.error is not None, len(rank.steps), rank.warnings) == (True, 7, ["x" * 9000])


def test_a_killed_recorder_is_mentioned(writer):
    writer.append(steps(0, 5))
    os.utime(next(writer.directory.iterdir()), (0, 0))
    assert "was killed" in store.read(writer.recording).warnings[0]


def test_notes_and_fields_from_a_later_release_are_passed_over(writer):
    writer.raw_notes([("Novelty", "{}"), ("Notice", '{"text": "hello", "colour": 3}')])
    assert store.read(writer.recording).ranks[0].warnings == ["hello"]


@pytest.mark.parametrize(("text", "cause"), [(json.dumps({"version": 99}), "upgrade tfscope"), ("{", "damaged")])
def test_a_manifest_that_cannot_be_used_says_why(writer, text, cause):
    (writer.recording / store.MANIFEST).write_text(text)
    with pytest.raises(InputError, match=cause):
        store.read(writer.recording)


def test_segments_with_different_columns_read_as_one_table(tmp_path):
    older = {"start_ns": [1], "end_ns": [2], "epoch": pa.array([3], pa.int16())}
    newer = {"end_ns": [5], "start_ns": [4], "count": [8], "from_a_later_release": ["x"]}
    for number, columns in enumerate((older, newer)):
        segments.rewrite_segment(tmp_path / f"steps-{number:08}.arrows", pa.table(columns))
    steps = store.read_table(tmp_path, Steps)
    assert [steps.columns()[name].tolist() for name in ("start_ns", "epoch", "count")] == [[1, 4], [3, 0], [1, 8]]


@pytest.mark.parametrize("processes", [0, 1])
def test_a_recording_of_which_the_disk_took_nothing_says_that_it_is_incomplete(tmp_path, processes):
    manifest.create(tmp_path / "r", ["job"])
    for number in range(processes):
        (directory := tmp_path / "r" / "processes" / f"host-{number}").mkdir(parents=True)
        (directory / "notes-00000001.arrows").touch()
    assert ["incomplete" in warning for warning in store.read(tmp_path / "r").warnings] == [True]
