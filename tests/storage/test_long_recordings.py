"""A long recording's past is stored as Workloads. They must say what its rows say, and not be needed."""

import shutil

import pytest
from pytest import approx

import tfscope
from tests.long import EPOCH_STEPS, S, long_job, writing, written
from tfscope.analyzers.drilldown import Drilldown
from tfscope.analyzers.job.analysis import analyze
from tfscope.analyzers.workload import codec
from tfscope.daemon.retention import Cut
from tfscope.recording import Recording
from tfscope.report.options import Options
from tfscope.storage import cache, layout, store, summaries
from tfscope.storage.load import load
from tfscope.storage.rereading import Rereader

EPOCHS = 60


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = written(long_job(EPOCHS), tmp_path_factory.mktemp("long"))
    return path, analyze(load([path]))


@pytest.fixture
def path(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "run")


def stored(path):
    return store.process_directories(path)[0] / layout.CACHE


def assert_agree(report, exact):
    assert report.steps.count == exact.steps.count
    assert (report.verdict.summary, report.warnings) == (exact.verdict.summary, exact.warnings)
    for name, phase in exact.phases.items():
        assert (report.phases[name].steps, report.phases[name].ledger) == (phase.steps, approx(phase.ledger))
    assert [(e.index, e.steps, e.wall_s) for e in report.epochs] == [
        (e.index, e.steps, approx(e.wall_s)) for e in exact.epochs
    ]
    assert report.throughput.examples_per_s == approx(exact.throughput.examples_per_s)
    assert {each.id: each.seconds for each in report.findings} == approx(
        {each.id: each.seconds for each in exact.findings}
    )


def test_the_report_is_the_same_from_rows_and_from_stored_workloads(path, original):
    first = tfscope.analyze(path)
    assert stored(path).exists() and first.steps.count == EPOCHS * EPOCH_STEPS
    assert_agree(first, original[1])
    assert tfscope.analyze(path) == first
    assert len(load([path]).ranks[0].calls) == EPOCHS * (EPOCH_STEPS + 11)


@pytest.mark.parametrize("spoil", [lambda data: data[:-99], lambda data: b"", lambda data: data[:200] + data[300:]])
def test_a_damaged_cache_is_made_again(path, original, spoil):
    tfscope.analyze(path)
    stored(path).write_bytes(spoil(stored(path).read_bytes()))
    assert_agree(tfscope.analyze(path), original[1])
    assert summaries.decode(cache.read(stored(path)))[1].past.stretches


def test_a_cache_of_another_version_is_made_again(path, original, monkeypatch):
    tfscope.analyze(path)
    monkeypatch.setattr(codec, "VERSION", codec.VERSION + 1)
    assert_agree(tfscope.analyze(path), original[1])
    assert cache.read(stored(path)).header.version == codec.VERSION


def test_a_recording_opens_where_no_cache_can_be_written(path, original):
    stored(path).mkdir()
    assert_agree(tfscope.analyze(path), original[1])
    assert not list(stored(path).parent.glob("*.draft"))


def test_a_segment_that_is_damaged_later_is_still_reported(path):
    tfscope.analyze(path)
    segment = sorted(stored(path).parent.glob("calls-*"))[3]
    segment.write_bytes(segment.read_bytes()[:-20])
    assert any(segment.name in warning for warning in tfscope.analyze(path).warnings)


def test_the_cache_goes_with_its_recording(path):
    tfscope.analyze(path)
    layout.remove(path)
    assert not path.exists()


def test_the_history_outlasts_thinning(path, original):
    Cut(path, "detail", 80 * 60 * S).apply()
    assert load([path]).ranks[0].steps.start_ns[0] >= 80 * 60 * S
    assert_agree(tfscope.analyze(path), original[1])


def test_a_live_view_holds_only_the_last_minutes_and_ends_with_the_same_report(tmp_path):
    rank, reread, held = long_job(20), Rereader(tmp_path), []
    for _ in writing(rank, tmp_path):
        held.append(len((recording := reread()).ranks[0].calls))
    assert max(held) < 130 / 0.3
    assert_agree(analyze(recording), analyze(Recording([rank])))


def test_a_first_epoch_that_shows_only_when_the_second_begins_is_whole(tmp_path):
    rank, reread = long_job(3, lambda epoch, index: 1.0, announced=False), Rereader(tmp_path)
    recordings = [reread() for _ in writing(rank, tmp_path)]
    assert_agree(analyze(recordings[-1]), analyze(Recording([rank])))


def test_a_range_of_the_past_is_reported_as_from_its_rows(path):
    tfscope.analyze(path)
    span = (601 * S + 123, 4000 * S + 456)
    brief, exact = (Drilldown(load([path], options), Options()) for options in (Options(), None))
    assert brief.report(0, span).ledger == approx(exact.report(0, span).ledger)
    assert brief.history(0).ledger_s.sum(axis=0) == approx(exact.history(0).ledger_s.sum(axis=0), rel=0.01, abs=6)
    assert brief.compare_epochs(0, 2, 9).ratio.estimate == approx(1)
    detail = brief.detail(0, span, True, False)
    assert (detail.flame.seconds, detail.lines[0].function) == (approx(3399, abs=0.1), "prepare")


@pytest.mark.parametrize(
    ("host_s", "kind"),
    [
        (lambda epoch, index: 0.1 + 0.1 * (epoch > 30), "shift"),
        (lambda epoch, index: 0.1 + 0.1 * (epoch % 2), "epoch_synchronised"),
        (lambda epoch, index: 0.1 + 0.3 * (index % 7 == 0), "periodic"),
    ],
)
def test_fluctuations_are_found_with_their_cause_at_any_scale(tmp_path, host_s, kind):
    found = tfscope.analyze(written(long_job(EPOCHS, host_s), tmp_path)).fluctuation
    assert (found.kind, found.cause.where.function) == (kind, "prepare")
