"""A job whose ranks are kept in a temporary file gets the report that it gets with them all in memory."""

import shutil

import msgspec
import pytest

import tfscope
from tests.screens import FROZEN
from tests.test_frozen import differences
from tests.test_many_ranks import cluster_traces
from tfscope.storage import reduce, shelf


def recorded_ranks(directory, ranks):
    shutil.copytree(FROZEN, directory)
    [process] = (directory / "processes").iterdir()
    for rank in range(1, ranks):
        shutil.copytree(process, process.with_name(f"{process.name}.{rank}"))
    return directory


@pytest.mark.parametrize("write_ranks", [cluster_traces, recorded_ranks])
def test_the_report_is_the_same(tmp_path, monkeypatch, write_ranks):
    path = write_ranks(tmp_path / "job", 5)
    in_memory = tfscope.analyze(path)
    monkeypatch.setattr(reduce, "SHELF_FROM_UNITS", 2)
    monkeypatch.setattr(shelf, "IN_MEMORY_BYTES", 1)
    monkeypatch.setattr("tfscope.analyzers.job.sums.RANKS_AT_ONCE", 2)
    shelved = tfscope.analyze(path)
    assert len(shelved.ranks) == 5 and shelved.ops and shelved.causes
    assert list(differences(msgspec.to_builtins(in_memory), msgspec.to_builtins(shelved))) == []
