"""The invariants of a report's words and figures, on every replay, GPU recording and public file."""

import json

import pytest

from tests import replays
from tests.invariants.sentences import CHECKS
from tests.invariants.sources import GPU_RECORDINGS, PUBLIC
from tfscope.analyzers.job.analysis import analyze
from tfscope.render.summary import summary
from tfscope.storage.load import load

TWINS = json.loads((replays.HERE / "twins.json").read_text())
# The twins were timed against other runs than the replays, and a job's shares differ by this much between runs.
BETWEEN_RUNS = 0.05


def check(recording):
    report = analyze(recording)
    text = "\n".join(line.plain for line in summary(report, None))
    for each in CHECKS:
        each(report, text, recording)


@pytest.mark.parametrize("name", replays.names())
def test_a_replays_sentences_are_true(name):
    check(replays.recording(name))


@pytest.mark.parametrize("path", [*GPU_RECORDINGS, *PUBLIC], ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_saved_files_sentences_are_true(path):
    check(load([path]))


@pytest.mark.parametrize(("name", "saved"), TWINS.items())
def test_no_bound_or_range_ends_below_what_the_jobs_fixed_twin_saves(name, saved):
    report = analyze(replays.recording(name))
    assert report.findings[0].saving_s.high / report.wall_s >= saved - BETWEEN_RUNS
