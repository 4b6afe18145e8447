"""The invariants of pictures and exports, on every replay, GPU recording and public file."""

import pytest

from tests import replays
from tests.invariants.pictures import INVARIANTS, Exported
from tests.invariants.sources import GPU_RECORDINGS, PUBLIC
from tfscope.storage.load import load

# One of each kind of flame graph is in the quick tests. All of them together take about two minutes.
QUICK = {"known/serial_map", "known/shuffle_refill", "known/retracing", "known/generator_input", "samples/eager_step"}
REPLAYS = [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in replays.names()]


def check(recording, directory):
    data = Exported(recording, directory)
    for invariant in INVARIANTS:
        invariant(data)


@pytest.mark.parametrize("name", REPLAYS)
def test_a_replays_pictures_are_true(name, tmp_path):
    check(replays.recording(name), tmp_path)


@pytest.mark.parametrize("path", GPU_RECORDINGS, ids=lambda path: path.name)
def test_a_gpu_recordings_pictures_are_true(path, tmp_path):
    check(load([path]), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("path", PUBLIC, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_public_files_pictures_are_true(path, tmp_path):
    check(load([path]), tmp_path)
