"""An export that goes through a long recording in sections holds what one made from all of its rows at once does."""

import gzip
import json
import re
import shutil
from collections import Counter

import pandas as pd
import pytest
from pytest import approx

from tests.long import EPOCH_STEPS, S, long_job, written
from tests.recorded import tfscope
from tfscope.daemon.retention import Cut
from tfscope.export import Subject, earlier, html, parquet, perfetto, pprof, speedscope
from tfscope.report.options import Options
from tfscope.storage.index import Index
from tfscope.storage.load import load

EPOCHS = 30


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Every second epoch spends more time in Python."""
    return written(long_job(EPOCHS, lambda epoch, index: 0.1 + 0.1 * (epoch % 2)), tmp_path_factory.mktemp("long"))


@pytest.fixture(scope="module")
def thinned(recording, tmp_path_factory):
    path = shutil.copytree(recording, tmp_path_factory.mktemp("thinned") / "run")
    Cut(path, "detail", 25 * 60 * S).apply()
    return path


@pytest.fixture
def both(recording, tmp_path, monkeypatch):
    """Writes the export in sections and whole, and gives the two files."""
    monkeypatch.setattr("tfscope.storage.rereading.WHOLE_SEGMENTS", 0)
    monkeypatch.setattr("tfscope.analyzers.drilldown.sections.LONGEST_NS", 7 * 60 * S)

    def write(module, table="ledger"):
        sectioned = Subject(load([recording], Options()), Options(), table)
        assert len(sectioned.ranks[0].past.stretches) > 1
        module.write(sectioned, tmp_path / "sectioned")
        module.write(Subject(load([recording]), Options(), table), tmp_path / "whole")
        assert earlier.is_export(tmp_path / "sectioned")
        return tmp_path / "sectioned", tmp_path / "whole"

    return write


@pytest.mark.parametrize("table", ["steps", "counters", "ops"])
def test_parquet_has_the_same_rows(both, table):
    pd.testing.assert_frame_equal(*map(pd.read_parquet, both(parquet, table)))


def seconds_by_line(path):
    table = pd.read_parquet(path).fillna({"epoch": 0, "line": 0})
    return table.groupby(["phase", "epoch", "category", "line"]).seconds.sum().to_dict()


def test_parquet_has_the_same_ledger_for_each_epoch(both):
    sectioned, whole = map(seconds_by_line, both(parquet))
    assert sectioned == approx(whole)
    assert whole["train", 13, "host", 3] == approx(2 * whole["train", 14, "host", 3])


def pprof_seconds(path):
    profile, seconds = pprof.profile_class().FromString(gzip.decompress(path.read_bytes())), Counter()
    text = profile.string_table
    functions = {function.id: text[function.name] for function in profile.function}
    names = {location.id: functions[location.line[0].function_id] for location in profile.location}
    for sample in profile.sample:
        labels = [text[label.str] for label in sample.label]
        seconds[(*labels, *(names[location] for location in sample.location_id))] += sample.value[0] / 1e9
    assert profile.duration_nanos / 1e9 == approx(seconds.total())
    return dict(seconds)


def test_pprof_has_the_same_samples(both):
    sectioned, whole = map(pprof_seconds, both(pprof))
    assert sectioned == approx(whole)
    assert whole["host", "train", "13", "prepare", "main"] == approx(0.2 * EPOCH_STEPS)


def speedscope_seconds(path):
    document = json.loads(path.read_text())
    frames, [profile] = document["shared"]["frames"], document["profiles"]
    stacks = [tuple(frames[frame]["name"] for frame in stack) for stack in profile["samples"]]
    return dict(zip(stacks, profile["weights"], strict=True))


def test_speedscope_has_the_same_stacks(both):
    sectioned, whole = map(speedscope_seconds, both(speedscope))
    assert sectioned == approx(whole)


def perfetto_totals(path):
    """For each name, how many events have it and how long they last."""
    counts, microseconds = Counter(), Counter()
    for event in json.loads(path.read_text())["traceEvents"]:
        counts[event["name"]] += 1
        microseconds[event["name"]] += event.get("dur", 0)
    return counts, dict(microseconds)


def test_perfetto_has_each_step_call_and_reading_once(both):
    (counts, lengths), (whole_counts, whole_lengths) = map(perfetto_totals, both(perfetto))
    for name in ("train step", "eval step", "train_step", "checkpoint", "cpu.process_s", "epoch 7", "thread_name"):
        assert counts[name] == whole_counts[name] > 0
    assert lengths == approx(whole_lengths)


def frames_in(page):
    """Each frame's width, by its name, depth and left edge."""
    found = re.findall(r'--left:([^;]+);--width:([^;]+);--depth:(\d+)"[^>]*>([^<]*)', page)
    return {(name, depth, round(float(left), 3)): float(width) for left, width, depth, name in found}


def labels_in(page):
    """The titles of the charts, and the labels of their axes and epochs."""
    charts = re.findall(r'(?s)<figure class="card plot".*?</figure>', page)
    return [re.findall(r"<h3>(.*?)</h3>|<span[^>]*style=[^>]*>(.*?)</span>", chart) for chart in charts]


def test_the_page_has_the_same_flame_graph_and_charts_the_whole_run(both):
    sectioned, whole = (path.read_text() for path in both(html))
    assert frames_in(whole) and frames_in(sectioned) == approx(frames_in(whole), abs=1e-5)
    assert labels_in(whole) and labels_in(sectioned) == labels_in(whole)


def test_no_more_than_a_section_is_read_at_once(both, monkeypatch):
    both(html)  # which stores the Workloads
    read, calls = Index.read, []
    monkeypatch.setattr(Index, "read", lambda *arguments: calls.append(rank := read(*arguments)) or rank)
    for module in (html, pprof, parquet):
        both(module)
    assert 0 < max(len(rank.calls) for rank in calls) < EPOCHS * EPOCH_STEPS / 5


def export(recording, output, *options):
    done = tfscope("export", recording, "-o", output, *options)
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.slow
def test_the_thinned_time_is_in_the_report_and_the_ledger(recording, thinned, tmp_path):
    export(thinned, tmp_path / "report", "--format", "markdown")
    assert f"{EPOCHS * EPOCH_STEPS:,} steps" in (tmp_path / "report").read_text()
    assert "has no epoch" in export(thinned, tmp_path / "ledger", "--format", "parquet")
    ledger = pd.read_parquet(tmp_path / "ledger")
    exact = Subject(load([recording]), Options()).report
    assert ledger.groupby("category").seconds.sum().to_dict() == approx({c: s for c, s in exact.ledger.items() if s})
    assert ledger[ledger.epoch == 16].seconds.sum() == approx(exact.epochs[15].wall_s)
    assert not (ledger.epoch == 2).any()


def test_an_export_of_rows_says_that_the_thinned_ones_are_missing(thinned, tmp_path):
    assert "missing from this export" in export(thinned, tmp_path / "steps", "--format", "parquet", "--table", "steps")
    steps = pd.read_parquet(tmp_path / "steps")
    assert steps.start_ns.tolist() == load([thinned]).ranks[0].steps.start_ns.tolist()
    assert not steps.warm_up.any()
