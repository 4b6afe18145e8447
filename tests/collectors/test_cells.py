"""A notebook's cell has one name in a recording, whether py-spy or the probe tells of it first."""

from tfscope.collectors.source.cells import CellNames
from tfscope.live.held_samples import LONGEST_WAIT_S, HeldSamples
from tfscope.recording.tables import Frames, Samples

CELL = "/tmp/ipykernel_7/1945931710.py"


def holding():
    held = HeldSamples()
    held.add(Frames.of(file=["train.py", CELL]), Samples.of(frame=[1]))
    return held


def test_stacks_wait_until_the_probe_has_named_their_cell():
    held, names = holding(), CellNames()
    assert names.unnamed(held.frames.file) == {CELL}
    assert list(map(len, held.take(awaits_cell=True, now_s=0))) == [0, 0]
    names.add(CELL, "fit()", number=None)
    assert names.unnamed(held.frames.file) == set()
    assert list(map(len, held.take(awaits_cell=False, now_s=1))) == [2, 1]


def test_they_are_stored_all_the_same_if_the_probe_does_not_answer():
    held = holding()
    held.take(awaits_cell=True, now_s=0)
    assert list(map(len, held.take(awaits_cell=True, now_s=LONGEST_WAIT_S))) == [2, 1]
