"""The invariants of pictures and exports, on every replay, GPU recording and public file."""

from pathlib import Path

import pytest

from tests import replays
from tests.conftest import SHARED
from tests.invariants.pictures import INVARIANTS, Exported
from tfscope.storage.load import load

GPU_RECORDINGS = sorted(path.parent for path in (Path(__file__).parents[1] / "gpu_recordings").glob("*/manifest.json"))
PUBLIC = sorted(path for path in (SHARED / "public").glob("*/*") if path.is_dir())


def check(recording, directory):
    data = Exported(recording, directory)
    for invariant in INVARIANTS:
        invariant(data)


@pytest.mark.parametrize("name", replays.names())
def test_a_replays_pictures_are_true(name, tmp_path):
    check(replays.recording(name), tmp_path)


@pytest.mark.parametrize("path", GPU_RECORDINGS, ids=lambda path: path.name)
def test_a_gpu_recordings_pictures_are_true(path, tmp_path):
    check(load([path]), tmp_path)


@pytest.mark.parametrize("path", PUBLIC, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_public_files_pictures_are_true(path, tmp_path):
    check(load([path]), tmp_path)
