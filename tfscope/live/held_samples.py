"""Hold stacks back until the probe has named the notebook cells in them.

py-spy and the probe report independently. A frame that is stored first keeps the kernel's name for its cell for good,
and gets no source line.
"""

from __future__ import annotations

from tfscope.recording.tables import Frames, Samples

# A probe that has not answered by then may be waiting for the job to leave a long native call.
LONGEST_WAIT_S = 10.0


class HeldSamples:
    def __init__(self) -> None:
        self.frames, self._samples = Frames.empty(), Samples.empty()
        self._since_s: float | None = None

    def add(self, frames: Frames, samples: Samples) -> None:
        self.frames = Frames.concat([self.frames, frames])
        self._samples = Samples.concat([self._samples, samples])

    def take(self, awaits_cell: bool, now_s: float) -> tuple[Frames, Samples]:
        """Return all that is held, or nothing while a cell's name is awaited."""
        if self._since_s is None:
            self._since_s = now_s
        if awaits_cell and now_s - self._since_s < LONGEST_WAIT_S:
            return Frames.empty(), Samples.empty()
        held = self.frames, self._samples
        self.frames, self._samples, self._since_s = Frames.empty(), Samples.empty(), None
        return held
