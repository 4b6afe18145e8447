"""Training logs. The file is read once, a block at a time, and each dialect picks out its own lines."""

from __future__ import annotations

from typing import Protocol

from tfscope.collectors.formats import ForeignFile
from tfscope.collectors.formats.logs.cnn_benchmarks import CnnBenchmarks
from tfscope.collectors.formats.logs.estimator import Estimator
from tfscope.collectors.formats.logs.keras_bars import KerasBars
from tfscope.collectors.formats.logs.tqdm_bars import TqdmBars
from tfscope.collectors.formats.source import Source
from tfscope.recording import Rank
from tfscope.recording.notes import Notice

# A number at the very end of a file may have lost digits. With this many left, that no longer matters.
WHOLE_DIGITS = 4


class Dialect(Protocol):
    def feed(self, block: bytes) -> None:
        """Take whole lines, with a line end before the first."""

    def ranks(self) -> list[Rank]: ...


def recognises(source: Source) -> bool:
    return bool(source.text_head)


def read(source: Source) -> list[Rank]:
    # The most exact first: a job that logs its rate may also draw a bar while it loads data.
    dialects: list[Dialect] = [CnnBenchmarks(source), Estimator(source), KerasBars(source), TqdmBars(source)]
    cut = False
    for block in source.blocks():
        if cut := _ends_mid_number(block):
            block = block[: max(block.rfind(b"\n"), block.rfind(b"\r")) + 1]
        block = b"\n" + block
        for dialect in dialects:
            dialect.feed(block)
    for dialect in dialects:
        if ranks := dialect.ranks():
            if cut:
                ranks[0].add(Notice(f"{source.label} ends in the middle of a line, which was left out."))
            return ranks
    raise ForeignFile(
        f"{source.name}: no trace, stacks or GPU readings, and no global_step/sec, images/sec, "
        "or finished Keras or tqdm progress bar"
    )


def _ends_mid_number(block: bytes) -> bool:
    before = block.rstrip(b"0123456789.,")
    digits = block[len(before) :].replace(b".", b"").replace(b",", b"").lstrip(b"0")
    return len(before) < len(block) and before.endswith(b"/sec: ") and len(digits) < WHOLE_DIGITS
