"""A trace that is read in slices gives the report that it gives whole."""

import gzip
import json
from collections import Counter
from functools import partial

import pytest

from benchmarks import large_traces
from tests import xplanes
from tfscope.analyzers.drilldown import Drilldown
from tfscope.analyzers.job.analysis import analyze
from tfscope.analyzers.workload.stretches import LongRank
from tfscope.export import Subject, dot, perfetto
from tfscope.recording import InputError
from tfscope.report import PHASES
from tfscope.report.options import Options
from tfscope.storage import slicing
from tfscope.storage.load import load
from tfscope.storage.reduce import report_on


@pytest.fixture(scope="module", params=["cpu", "dense"])
def trace(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("slices") / "host.xplane.pb"
    with open(path, "wb") as file:
        large_traces._write_repeated(file, large_traces.KINDS[request.param](), 5_000_000)
    return path


@pytest.fixture
def in_slices(monkeypatch):
    def report(path, most_events):
        with monkeypatch.context() as patch:
            patch.setattr("tfscope.collectors.xplane.lines.BLOCK_BYTES", 50_000)
            patch.setattr("tfscope.collectors.xplane.space.THREAD_FROM_BYTES", 0)
            patch.setattr(slicing, "MOST_EVENTS", most_events)
            recording = load([path], Options())
        rank = recording.ranks[0]
        return analyze(recording), len(rank.past.stretches) if isinstance(rank, LongRank) else 0

    return report


def test_the_report_is_the_same(trace, in_slices):
    whole = report_on([trace], Options())
    report, cuts = in_slices(trace, 25_000)
    close = partial(pytest.approx, rel=0.01, abs=0.002 * whole.wall_s)
    assert cuts >= 3
    assert (report.steps.count, report.wall_s) == (whole.steps.count, pytest.approx(whole.wall_s))
    assert report.steps.median_ms == pytest.approx(whole.steps.median_ms)
    assert (report.ledger, report.verdict.category) == (close(whole.ledger), whole.verdict.category)
    assert [finding.id for finding in report.findings] == [finding.id for finding in whole.findings]
    assert [device.busy_s for device in report.devices] == close([device.busy_s for device in whole.devices])
    assert report.ops[0].count == whole.ops[0].count
    assert report.ops[0].self_s == pytest.approx(whole.ops[0].self_s, rel=0.01)
    assert report.warnings == whole.warnings


def test_steps_that_are_larger_than_a_slice_are_not_cut(tmp_path, in_slices):
    path = tmp_path / "host.xplane.pb"
    path.write_bytes(xplanes.gpu_job(steps=3, kernels=1000, kernel_us=30, between_us=500).space.SerializeToString())
    whole = report_on([path], Options())
    assert in_slices(path, 500) == (whole, 0)


def test_a_compressed_trace_is_sliced_too_and_a_damaged_one_is_named(trace, tmp_path, in_slices):
    path = tmp_path / "host.xplane.pb.gz"
    path.write_bytes(gzip.compress(trace.read_bytes(), 1))
    assert in_slices(path, 25_000)[0].ledger == in_slices(trace, 25_000)[0].ledger
    path.write_bytes(gzip.compress(trace.read_bytes()[:3_000_000], 1))
    with pytest.raises(InputError, match=r"pb\.gz: the XPlane trace is cut short"):
        in_slices(path, 25_000)


def repeated(path, space, megabytes):
    path.parent.mkdir(exist_ok=True)
    with open(path, "wb") as file:
        large_traces._write_repeated(file, space, round(megabytes * 10**6))
    return path


def assert_alike(report, whole):
    close = partial(pytest.approx, rel=0.01, abs=0.002 * whole.wall_s)
    assert (report.steps.count, report.wall_s) == (whole.steps.count, pytest.approx(whole.wall_s))
    assert (report.ledger, report.warnings) == (close(whole.ledger), whole.warnings)
    assert {op.name: op.count for op in report.ops} == {op.name: op.count for op in whole.ops}


@pytest.mark.parametrize("megabytes", [(1, 1.6, 2.2), (1, 4, 1.6)], ids=["each fits", "one is sliced"])
def test_several_traces_of_one_host_are_read_one_after_another(tmp_path, in_slices, megabytes):
    for number, size in enumerate(megabytes):
        repeated(tmp_path / f"run-{'abc'[number]}" / "host.xplane.pb", large_traces.KINDS["dense"](), size)
    report, cuts = in_slices(tmp_path, 50_000)
    assert cuts >= 2 and any("3 traces were added up" in warning for warning in report.warnings)
    assert_alike(report, report_on([tmp_path], Options()))


def test_a_trace_with_no_steps_is_sliced_too(tmp_path, in_slices):
    path = repeated(tmp_path / "host.xplane.pb", large_traces.KINDS["stepless"](), 3)
    report, cuts = in_slices(path, 25_000)
    assert cuts >= 3 and report.steps.count is None
    assert_alike(report, report_on([path], Options()))


def test_a_long_stretch_before_the_first_step_is_not_in_the_ledger(tmp_path, in_slices):
    job = xplanes.Job()
    for index in range(10_000):
        job.op(-1 << 50, "init/Fill:Fill", index * 10, 5)
    for start in range(200_000, 220_000, 1000):
        job.marker(start, 900)
        job.op(job.call(start, 900), "dense/MatMul:MatMul", start + 10, 800)
    path = job.save(tmp_path / "host.xplane.pb")
    report, whole = in_slices(path, 5000)[0], report_on([path], Options())
    assert (report.steps.count, report.ledger) == (20, pytest.approx(whole.ledger))
    assert any("whose ops were left out" in warning for warning in report.warnings)


@pytest.fixture
def loaded_both_ways(trace, tmp_path, monkeypatch):
    """The sliced one is of a compressed copy, whose unpacked file has gone by the time that slices are read again."""
    path = tmp_path / "host.xplane.pb.gz"
    path.write_bytes(gzip.compress(trace.read_bytes(), 1))
    monkeypatch.setattr("tfscope.collectors.xplane.lines.BLOCK_BYTES", 50_000)
    monkeypatch.setattr(slicing, "MOST_EVENTS", 25_000)
    sliced = load([path], Options())
    assert len(sliced.ranks[0].slices) >= 3
    return sliced, load([trace])


def test_a_view_of_a_range_reads_its_slices_again(loaded_both_ways):
    sliced, whole = (Drilldown(recording, Options()) for recording in loaded_both_ways)
    history = whole.history(0)
    length_ns = history.end_ns - history.start_ns
    span = (history.start_ns + length_ns // 7, history.start_ns + length_ns // 2)
    ours, exact = sliced.report(0, span), whole.report(0, span)
    assert (ours.steps.count, ours.wall_s) == (exact.steps.count, pytest.approx(exact.wall_s))
    assert ours.ledger == pytest.approx(exact.ledger, rel=0.01, abs=0.002 * exact.wall_s)
    detail, exact_detail = sliced.detail(0, span, True, False), whole.detail(0, span, True, False)
    assert detail.flame.seconds == pytest.approx(exact_detail.flame.seconds)
    step = int(detail.steps[0][-1]), int(detail.steps[1][-1])
    assert step == (exact_detail.steps[0][-1], exact_detail.steps[1][-1])
    assert {each.name for each in detail.tracks(*step)} == {each.name for each in exact_detail.tracks(*step)}


def test_a_timeline_export_has_each_event_once(loaded_both_ways, tmp_path):
    events = []
    for recording in loaded_both_ways:
        perfetto.write(Subject(recording, Options()), tmp_path / "out")
        slices = [each for each in json.loads((tmp_path / "out").read_text())["traceEvents"] if each["ph"] == "X"]
        events.append(Counter((each["name"], each["ts"]) for each in slices if each["name"] not in PHASES))
    assert events[0] == events[1]


def test_the_other_exports_have_the_ledger_and_a_step(loaded_both_ways, tmp_path):
    subject = Subject(loaded_both_ways[0], Options())
    labelled_s = sum(stack.seconds for group in subject.labelled_stacks() for stack in group.stacks)
    assert (labelled_s, sum(stack.seconds for stack in subject.stacks())) == pytest.approx([subject.report.wall_s] * 2)
    dot.write(subject, tmp_path / "out")
    assert "MatMul" in (tmp_path / "out").read_text()
