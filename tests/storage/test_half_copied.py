"""A look at a recording that is only partly copied leaves no trace in the reports that follow."""

import os
import shutil
import zlib

import pytest

import tfscope
from tests import xplanes
from tests.long import S, long_job, writing, written
from tfscope.daemon.retention import Cut
from tfscope.recording.notes import Window
from tfscope.storage import layout, store
from tfscope.storage.index import Index
from tfscope.storage.rereading import update

WINDOW = "plugins/profile/2026_01_01_00_00_00_000_7/host.xplane.pb"


@pytest.fixture(autouse=True)
def every_recording_is_long(monkeypatch):
    monkeypatch.setattr("tfscope.storage.rereading.WHOLE_SEGMENTS", 0)


def with_a_window(path):
    """Half an hour, with a trace window over three steps of its fifth minute."""
    rank = long_job(20)
    first = int(rank.steps.start_ns.searchsorted(290 * S))
    start_ns, end_ns = rank.steps.start_ns[[first, first + 3]].tolist()
    trace = xplanes.Job()
    for start_us in (0, 300_000, 600_000):
        trace.marker(start_us, 200_000)
        trace.op(trace.call(start_us, 200_000), "dense/MatMul:MatMul", start_us + 1000, 150_000)
    (path / WINDOW).parent.mkdir(parents=True)
    checksum = zlib.crc32(trace.save(path / WINDOW).read_bytes())
    rank.add(Window(start_ns, start_ns, end_ns, end_ns, WINDOW, crc32=checksum))
    return written(rank, path)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return with_a_window(tmp_path_factory.mktemp("source"))


@pytest.fixture(scope="module")
def clean(source, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tfscope.storage.rereading.WHOLE_SEGMENTS", 0)
        report = tfscope.analyze(shutil.copytree(source, tmp_path_factory.mktemp("clean") / "run"))
    assert report.ops
    return report


def complete(source, copy):
    """As `rsync --update` would: what the copy has of its own stays."""
    for path in source.rglob("*"):
        target = copy / path.relative_to(source)
        if path.is_file() and not (target.exists() and target.read_bytes() == path.read_bytes()):
            shutil.copyfile(path, target)


def remove(path):
    path.unlink()


def halve(path):
    os.truncate(path, path.stat().st_size // 2)


def empty(path):
    os.truncate(path, 0)


def zero(path):
    path.write_bytes(bytes(path.stat().st_size))


@pytest.mark.parametrize(
    ("pattern", "chosen", "spoil"),
    [
        ("steps-*", slice(3, 5), remove),
        ("steps-*", slice(3, 4), halve),
        ("steps-*", slice(4, None), remove),
        ("calls-*", slice(3, 4), empty),
        ("samples-*", slice(0, 2), remove),
        ("samples-*", slice(3, 4), zero),
        ("counters-*", slice(None), remove),
        ("frames-*", slice(None), remove),
        ("frames-*", slice(None), empty),
        ("notes-*", slice(0, 1), halve),
        ("notes-*", slice(2, 6), remove),
        ("notes-*", slice(None), remove),
        ("*-0000006?.arrows", slice(None), remove),
        ("*-000000[5-9]?.arrows", slice(None), remove),
        ("*.xplane.pb", slice(None), remove),
        ("*.xplane.pb", slice(None), halve),
    ],
)
@pytest.mark.parametrize("seems_live", [False, True])
def test_a_copy_that_was_looked_at_too_early_reads_as_a_clean_one(
    source, clean, tmp_path, monkeypatch, pattern, chosen, spoil, seems_live
):
    """Where the file system has no locks, a copy seems to have a recorder. Its stretches may then be cut elsewhere."""
    copy = shutil.copytree(source, tmp_path / "run")
    spoiled = sorted(copy.rglob(pattern))[chosen]
    assert spoiled
    for path in spoiled:
        spoil(path)
    monkeypatch.setattr("tfscope.storage.stored_past.is_present", lambda _: seems_live)
    tfscope.analyze(copy)
    complete(source, copy)
    report = tfscope.analyze(copy)
    if seems_live:
        assert (report.steps.count, report.warnings) == (clean.steps.count, clean.warnings)
        assert (report.ledger, report.ops) == (pytest.approx(clean.ledger), clean.ops)
    else:
        assert report == clean


def test_a_copy_with_other_times_keeps_its_cache(source, clean, tmp_path, monkeypatch):
    first = shutil.copytree(source, tmp_path / "first")
    tfscope.analyze(first)
    second = shutil.copytree(first, tmp_path / "second", copy_function=shutil.copyfile)
    read, ranges = Index.read, []
    monkeypatch.setattr(Index, "read", lambda index, *span: ranges.append(span) or read(index, *span))
    assert tfscope.analyze(second) == clean
    assert min(start_ns for start_ns, _ in ranges) > 0


def test_a_recorder_goes_on_from_its_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("tfscope.storage.stored_past.is_present", lambda _: True)
    for part, _ in enumerate(writing(long_job(20), tmp_path)):
        if part == 8:
            update(str(store.process_directories(tmp_path)[0]))
    read, ranges = Index.read, []
    monkeypatch.setattr(Index, "read", lambda index, *span: ranges.append(span) or read(index, *span))
    update(str(store.process_directories(tmp_path)[0]))
    assert min(start_ns for start_ns, _ in ranges) > 10 * 60 * S


@pytest.mark.parametrize("late", ["workloads.*", layout.KEPT, "steps-*", "notes-*"])
def test_a_thinned_recording_can_be_looked_at_while_it_is_copied(source, tmp_path, late):
    thinned = shutil.copytree(source, tmp_path / "thinned")
    Cut(thinned, "detail", 10 * 60 * S).apply()
    copy = shutil.copytree(thinned, tmp_path / "copy")
    for path in copy.rglob(late):
        path.unlink()
    tfscope.analyze(copy)
    shutil.copytree(thinned, copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns(layout.CACHE))
    assert tfscope.analyze(copy) == tfscope.analyze(thinned)


def test_what_a_dropped_window_measured_is_kept(source, clean, tmp_path):
    copy = shutil.copytree(source, tmp_path / "run")
    Cut(copy, "windows", 10 * 60 * S).apply()
    assert not (copy / WINDOW).exists()
    (store.process_directories(copy)[0] / layout.CACHE).unlink()
    assert tfscope.analyze(copy).ops == tfscope.analyze(copy, own="numpy").ops == clean.ops
