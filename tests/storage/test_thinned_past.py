"""Once rows are thinned, their stored Workloads are the user's data. They survive, or the report says what is lost."""

import errno
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from pytest import approx

import tfscope
from tests.frozen.figures import copy_of
from tests.long import EPOCH_STEPS, S, long_job, writing, written
from tests.screens import FROZEN
from tfscope.analyzers.job.analysis import analyze
from tfscope.analyzers.workload import codec
from tfscope.daemon.retention import Cut
from tfscope.recording.tables import Steps
from tfscope.storage import cache, keeping, layout, store
from tfscope.storage.load import load
from tfscope.storage.rereading import Rereader, update

RELEASED = FROZEN.with_name("set-1")
EPOCHS = 30
STEPS = EPOCHS * EPOCH_STEPS
THINNED_NS = 25 * 60 * S


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    directory = tmp_path_factory.mktemp("thinned")
    whole = written(long_job(EPOCHS), directory / "whole")
    thinned = shutil.copytree(whole, directory / "thinned")
    Cut(thinned, "detail", THINNED_NS).apply()
    return whole, thinned


@pytest.fixture
def whole(originals, tmp_path):
    return shutil.copytree(originals[0], tmp_path / "whole")


@pytest.fixture
def thinned(originals, tmp_path):
    return shutil.copytree(originals[1], tmp_path / "thinned")


@pytest.fixture
def released(tmp_path):
    """The same job, thinned by the release whose files have version 5 and no checksum."""
    return copy_of(RELEASED / "thinned-hour", tmp_path)


def file_of(recording, name):
    return store.process_directories(recording)[0] / name


def flip(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 2
    path.write_bytes(data)
    return bytes(data)


def said(report, *words):
    return any(all(word in warning for word in words) for warning in report.warnings)


def rows_in(recording):
    return len(load([recording]).ranks[0].steps)


@pytest.mark.parametrize("name", [layout.CACHE, layout.KEPT])
@pytest.mark.parametrize("position", [3, 11, 30, 5000, -1])
def test_a_flipped_bit_in_either_copy_is_named_and_loses_nothing(thinned, name, position):
    clean = tfscope.analyze(thinned)
    damaged = flip(file_of(thinned, name), position)
    report = tfscope.analyze(thinned)
    assert (report.steps.count, report.ledger) == (STEPS, clean.ledger)
    assert said(report, name, "damaged") and not said(report, "incomplete")
    assert file_of(thinned, name).read_bytes() == damaged


@pytest.mark.parametrize(("name", "other"), [(layout.CACHE, layout.KEPT), (layout.KEPT, layout.CACHE)])
def test_either_copy_repairs_the_other_and_can_stand_alone(thinned, name, other):
    clean = tfscope.analyze(thinned)
    flip(file_of(thinned, name), 5000)
    shutil.copyfile(file_of(thinned, other), file_of(thinned, name))
    assert tfscope.analyze(thinned) == clean
    file_of(thinned, name).unlink()
    assert tfscope.analyze(thinned) == clean


def test_with_both_copies_gone_the_report_says_which_time_is_missing_each_time(thinned):
    for name in (layout.CACHE, layout.KEPT):
        file_of(thinned, name).unlink()
    for _ in range(2):
        report = tfscope.analyze(thinned)
        assert report.steps.count < STEPS
        assert said(report, "incomplete", "before 1970-01-01 00:25:00 UTC")


def test_the_daemon_moves_damaged_files_aside_and_the_loss_stays_known(thinned):
    damaged = {flip(file_of(thinned, name), 5000) for name in (layout.CACHE, layout.KEPT)}
    before = rows_in(thinned)
    Cut(thinned, "detail", THINNED_NS + 600 * S).apply()
    assert rows_in(thinned) < before
    assert {path.read_bytes() for path in file_of(thinned, "").glob("*.damaged")} == damaged
    assert said(tfscope.analyze(thinned), "incomplete", "before 1970-01-01 00:25:00 UTC")
    layout.remove(thinned)
    assert not thinned.exists()


@pytest.mark.parametrize("position", [3, 11, 25, 50])
def test_the_released_form_survives_a_flipped_bit_in_its_header(released, position):
    flip(file_of(released, layout.CACHE), position)
    assert tfscope.analyze(released).steps.count == STEPS


def test_damage_to_the_released_form_is_named_and_never_overwritten(released):
    damaged = flip(file_of(released, layout.CACHE), 5000)
    report = tfscope.analyze(released)
    assert said(report, layout.CACHE, "damaged") and said(report, "incomplete", "00:35:00")
    assert file_of(released, layout.CACHE).read_bytes() == damaged


@pytest.mark.parametrize("name", ["thinned-hour", "thinned-by-the-daemon"])
def test_the_released_form_is_missed_when_it_is_deleted(tmp_path, name):
    recording = copy_of(RELEASED / name, tmp_path)
    assert not said(tfscope.analyze(recording), "incomplete")
    file_of(recording, layout.CACHE).unlink()
    assert said(tfscope.analyze(recording), "incomplete", "thinned")


def test_the_daemon_goes_on_thinning_what_the_release_thinned(released):
    clean, before = tfscope.analyze(released), rows_in(released)
    Cut(released, "detail", 42 * 60 * S).apply()
    assert rows_in(released) < before
    file_of(released, layout.CACHE).unlink()
    report = tfscope.analyze(released)
    assert (report.steps.count, report.ledger, report.warnings) == (STEPS, approx(clean.ledger), clean.warnings)


def test_no_field_of_the_released_form_is_dropped_for_want_of_a_migration(released):
    stored_past, _ = codec.decoded(cache.read(file_of(released, layout.CACHE)).body, list[msgspec.Raw])
    fields = codec.unpacked(codec.unpacked(stored_past, codec.Fields)["whole"], codec.Fields)
    assert len(fields) > 50
    assert set(codec.migrated(fields, cache.UNCHECKED_VERSION)) <= set(codec.Workload.__dataclass_fields__)


@pytest.mark.parametrize("form", ["thinned", "released"])
def test_a_later_version_migrates_the_past_and_each_of_its_stretches(request, form, monkeypatch):
    recording = request.getfixturevalue(form)
    clean = tfscope.analyze(recording)
    stretches = len(Rereader(recording)().ranks[0].past.stretches)

    def one_more_fit(fields):
        return {**fields, "fits": msgspec.Raw(msgspec.msgpack.encode(msgspec.msgpack.decode(fields["fits"]) + 1))}

    monkeypatch.setitem(codec.MIGRATIONS, codec.VERSION, one_more_fit)
    monkeypatch.setattr(codec, "VERSION", codec.VERSION + 1)
    for _ in range(2):  # the second time, after it has been stored in the new version
        past = Rereader(recording)().ranks[0].past
        assert [past.whole.fits, *(codec.decoded(each.data).fits for each in past.stretches)] == [1] * (stretches + 1)
        report = tfscope.analyze(recording)
        assert (report.steps.count, report.ledger, report.warnings) == (STEPS, clean.ledger, clean.warnings)
        update(str(file_of(recording, "")))
        assert cache.read(file_of(recording, layout.CACHE)).header.version == codec.VERSION


def test_files_from_a_newer_release_are_named_and_left_alone(thinned):
    for name in (layout.CACHE, layout.KEPT):
        stored = cache.read(file_of(thinned, name))
        cache.write(stored.path, msgspec.structs.replace(stored.header, version=codec.VERSION + 1), b"unknown")
    assert said(tfscope.analyze(thinned), "newer release", "Upgrade")
    update(str(file_of(thinned, "")))
    assert {cache.read(file_of(thinned, name)).body for name in (layout.CACHE, layout.KEPT)} == {b"unknown"}


@pytest.mark.parametrize("form", ["thinned", "released"])
def test_own_keeps_every_count_and_says_from_when_it_applies(request, form):
    recording = request.getfixturevalue(form)
    clean, report = tfscope.analyze(recording), tfscope.analyze(recording, own="numpy")
    assert (report.steps.count, report.wall_s) == (STEPS, approx(clean.wall_s))
    assert [(each.index, each.steps) for each in report.epochs] == [(each.index, each.steps) for each in clean.epochs]
    assert said(report, "--own applies only from 1970-01-01 00:40:")


def test_own_applies_throughout_where_nothing_was_thinned(whole):
    tfscope.analyze(whole)
    assert not said(tfscope.analyze(whole, own="numpy"), "--own")


def test_a_process_that_began_long_before_its_first_row_is_not_taken_for_thinned(tmp_path):
    rank = long_job(20)
    rank.steps, rank.calls = rank.steps[rank.steps.start_ns > 99 * S], rank.calls[rank.calls.start_ns > 99 * S]
    rank.samples = rank.samples[rank.samples.start_ns > 99 * S]
    rank.counters = rank.counters[rank.counters.time_ns > 99 * S]
    recording = written(rank, tmp_path / "run")
    update(str(file_of(recording, "")))
    update(str(file_of(recording, "")))
    assert not file_of(recording, layout.KEPT).exists()
    assert not Rereader(recording)().ranks[0].is_thinned
    assert not said(tfscope.analyze(recording, own="numpy"), "--own")


def test_steps_per_epoch_changes_nothing_where_the_job_has_its_own_epochs(thinned):
    assert tfscope.analyze(thinned, steps_per_epoch=100) == tfscope.analyze(thinned)


def test_steps_per_epoch_marks_out_whole_rows_and_is_declined_after_thinning(tmp_path):
    rank = long_job(20, announced=False)
    rank.steps = Steps.of(**{**rank.steps.columns(), "epoch": 0, "index": range(len(rank.steps))})
    recording = written(rank, tmp_path / "run")
    assert len(tfscope.analyze(recording, steps_per_epoch=1000).epochs) == 6
    Cut(recording, "detail", 15 * 60 * S).apply()
    report = tfscope.analyze(recording, steps_per_epoch=1000)
    assert (report.steps.count, report.epochs) == (6000, [])
    assert said(report, "--steps-per-epoch was not applied")


def test_compare_has_the_thinned_time_and_passes_on_a_loss(whole, thinned):
    assert tfscope.compare(whole, thinned).ledgers[1] == approx(tfscope.analyze(whole).ledger)
    for name in (layout.CACHE, layout.KEPT):
        file_of(thinned, name).unlink()
    assert said(tfscope.compare(whole, thinned), str(thinned), "incomplete")


def test_the_tables_alone_say_that_they_were_thinned(thinned):
    assert said(load([thinned]), "before 1970-01-01 00:25:00 UTC were thinned")


def start_instead(monkeypatch, code):
    monkeypatch.setattr(cache, "start_update", lambda _: subprocess.Popen([sys.executable, "-c", code]))


@pytest.mark.parametrize("code", ["raise SystemExit(1)", "import time; time.sleep(60)"])
@pytest.mark.parametrize("what", ["detail", "windows"])
def test_nothing_is_thinned_after_an_update_that_fails_or_hangs(whole, monkeypatch, code, what):
    start_instead(monkeypatch, code)
    monkeypatch.setattr(keeping, "UPDATE_S", 0.5)
    files = {path: path.read_bytes() for path in whole.rglob("*.arrows")}
    Cut(whole, what, THINNED_NS).apply()
    assert {path: path.read_bytes() for path in whole.rglob("*.arrows")} == files


def test_thinning_stops_where_the_stored_workloads_do(whole):
    Cut(whole, "detail", 10**6 * S).apply()
    assert 0 < rows_in(whole) < 3 * 60 / 0.3
    report = tfscope.analyze(whole)
    assert (report.steps.count, len(report.epochs)) == (STEPS, EPOCHS)


def test_on_a_full_disk_thinning_frees_what_the_recorder_had_stored(tmp_path, monkeypatch):
    for part, _ in enumerate(writing(long_job(EPOCHS), tmp_path)):
        if part == 10:
            recorder = store.Writer(tmp_path, file_of(tmp_path, "").name, resume=True)
            update(str(recorder.directory))
            recorder.close()

    def no_room(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    start_instead(monkeypatch, "raise SystemExit(1)")
    for target in ("storage.cache.write", "daemon.thinning.rewrite_segment", "live.continuation.rewrite_segment"):
        monkeypatch.setattr(f"tfscope.{target}", no_room)
    Cut(tmp_path, "detail", 40 * 60 * S).apply()
    assert 16 * 60 * S < load([tmp_path]).ranks[0].steps.start_ns[0] < 21 * 60 * S
    assert tfscope.analyze(tmp_path).steps.count == STEPS
    assert tfscope.analyze(tmp_path, own="numpy").steps.count == STEPS


def test_a_view_that_is_open_while_the_daemon_thins_keeps_every_step(tmp_path):
    reread = Rereader(tmp_path)
    for part, _ in enumerate(writing(long_job(EPOCHS), tmp_path)):
        if part == 2:
            reread()
    Cut(tmp_path, "detail", THINNED_NS).apply()
    assert analyze(reread()).steps.count == STEPS


@pytest.mark.parametrize("table", ["steps", "calls", "frames"])
@pytest.mark.parametrize("lose", [Path.unlink, lambda path: path.write_bytes(b"")], ids=["removed", "emptied"])
def test_a_segment_that_is_lost_after_thinning_is_named(thinned, table, lose):
    lose(last := max(file_of(thinned, "").glob(f"{table}-*")))
    assert said(tfscope.analyze(thinned), last.name, "missing")


def test_stacks_whose_frames_are_lost_are_not_dropped_in_silence(released):
    max(file_of(released, "").glob("frames-*")).unlink()
    assert said(tfscope.analyze(released), "frames-", "missing")
