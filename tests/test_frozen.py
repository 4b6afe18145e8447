"""What released versions stored. It is never rewritten: a new stored form adds to it."""

import importlib
import json
import pkgutil

import pytest

import tfscope.recording
from tests.frozen import figures
from tests.screens import FROZEN
from tfscope.analyzers.job.analysis import analyze
from tfscope.recording.kinds import KINDS
from tfscope.storage.load import load

SETS = sorted(path.parent for path in FROZEN.parent.glob(f"*/{figures.FIGURES}"))
ITEMS = [(frozen_set, name) for frozen_set in SETS for name in figures.names_in(frozen_set)]


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    directory = tmp_path_factory.mktemp("frozen")
    return {frozen_set: figures.copy_of(frozen_set, directory) for frozen_set in SETS}


def differences(released, today, place=""):
    """A later release may add keys, but must give the same value for each that the released one gave."""
    if isinstance(released, dict) and isinstance(today, dict):
        for key, value in released.items():
            yield from differences(value, today.get(key, "no such key"), f"{place}.{key}")
    elif isinstance(released, list) and isinstance(today, list) and len(released) == len(today):
        for position, (old, new) in enumerate(zip(released, today, strict=True)):
            yield from differences(old, new, f"{place}[{position}]")
    elif isinstance(released, float):
        if today != pytest.approx(released, rel=1e-9, abs=1e-9):
            yield f"{place}: {released} became {today}"
    elif today != released:
        yield f"{place}: {released} became {today}"


@pytest.mark.parametrize(("frozen_set", "name"), ITEMS, ids=lambda value: getattr(value, "name", value))
def test_the_figures_are_those_that_the_release_reported(copies, frozen_set, name):
    released = json.loads((frozen_set / figures.FIGURES).read_text())[name]
    assert list(differences(released, figures.figures_of(copies[frozen_set] / name))) == []


def test_every_kind_of_note_is_in_a_frozen_recording_and_can_be_read(copies):
    for module in pkgutil.iter_modules(tfscope.recording.__path__):
        importlib.import_module(f"tfscope.recording.{module.name}")
    found = set()
    for copy in copies.values():
        for manifest in copy.rglob("manifest.json"):
            for rank in load([manifest.parent]).ranks:
                assert not any("Malformed" in warning for warning in rank.warnings)
                found |= {name for name, kind in KINDS.items() if rank.notes(kind)}
    assert found == set(KINDS), "freeze a recording that holds the new kind: see tests/frozen/README.md"


def test_a_version_1_recording_opens_whole():
    recording = load([FROZEN])
    [rank] = recording.ranks
    assert (recording.warnings, recording.live) == ([], False)
    assert all(len(table) for table in (rank.steps, rank.calls, rank.frames, rank.samples, rank.counters))
    assert len(rank.traces) == len(list(FROZEN.glob("plugins/profile/*/*.xplane.pb"))) > 0


def is_in(rank, frame, function):
    return function in rank.frames.function[rank.frames.stack(frame)]


def test_a_version_1_recording_tells_its_jobs_story():
    report = analyze(load([FROZEN]))
    assert (report.steps.count, len(report.epochs), report.throughput.batch_size) == (320, 8, 128)
    # By the raw rows: from the end of the first step, which is warm-up, to the end of the last index rebuild.
    [rank] = load([FROZEN]).ranks
    rebuilding = rank.samples[[is_in(rank, frame, "rebuild_index") for frame in rank.samples.frame]]
    clock_s = (rebuilding.end_ns.max() - rank.steps.end_ns[0]) / 1e9
    assert sum(report.ledger.values()) == pytest.approx(clock_s, rel=0.01)
    problems = {finding.where.function for finding in report.findings if finding.severity == "problem"}
    assert (report.verdict.category, problems) == ("host", {"sample_negatives", "rebuild_index"})
    assert (report.fluctuation.period_epochs, report.fluctuation.cause.where.line) == (2, 24)
    assert report.pipeline and report.critical_path
