"""Keras's progress bars: releases 2 and 3, `verbose` 1 and 2."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tfscope.collectors.formats.logs.prefixes import Speaker, in_order, launcher_at
from tfscope.collectors.formats.logs.rows import logged_rank, number, rows_of
from tfscope.collectors.formats.source import Source
from tfscope.recording import Rank
from tfscope.recording.file_notes import Logged
from tfscope.recording.tables import StepKind

COARSE = 0.05  # rounding that can move a figure by more than this deserves a warning
_EPOCH = re.compile(rb"Epoch (\d{1,9})/\d+ *(?=[\r\n])")
# Keras 3's bar is drawn with U+2501, which other encodings turn into other things.
_BAR = re.compile(
    rb"/(\d{1,9}) (?:\[[=>.]*+\] - |(?P<drawn>[\x80-\xff?]++ )|- )(?P<elapsed>[\d:]{1,9}s?)"
    rb"(?:(?: -)? (?:\d+\w+/epoch - )?(?P<each>[\d.,]{1,12})(?P<scale>[mu]?)s/(?P<unit>step|sample)| - (?=[a-z_]+\w*:))"
)
_BY_EXAMPLES = re.compile(rb"Train on (\d{1,12}) samples")
_SCALE = {b"": 1.0, b"m": 1e-3, b"u": 1e-6}


class _Bar(NamedTuple):
    steps: int
    seconds: float
    error_s: float
    """How far rounding may have moved `seconds`."""
    by_examples: bool
    has_metrics: bool
    validated: bool
    provisional: bool
    """Keras 3 draws a full bar with `0s` left, then again with the time that it took."""


@dataclass
class _Stream:
    epochs: list[list[_Bar]] = field(default_factory=lambda: [[]])
    """The finished bars before the first `Epoch` line, and after each."""
    numbers: list[int] = field(default_factory=lambda: [0])
    repeats: list[int] = field(default_factory=lambda: [1])


class KerasBars:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._streams: dict[Speaker, _Stream] = defaultdict(_Stream)
        self._examples: int | None = None
        self._unfinished: _Bar | None = None

    def feed(self, block: bytes) -> None:
        if b"Train on " in block and (examples := _BY_EXAMPLES.search(block)):
            self._examples = int(examples[1])
        found = list(_EPOCH.finditer(block)) if b"Epoch " in block else []
        if found or b"s/s" in block or b"s - " in block:
            bar = None
            for bar in _BAR.finditer(block):
                if block.endswith(bar[1], 0, bar.start()) and bar["elapsed"].endswith(b"s"):
                    found.append(bar)
            if bar and bar["drawn"] and bar["each"]:
                done = re.search(rb"\d{0,9}$", block[max(bar.start() - 9, 0) : bar.start()])
                self._unfinished = self._bar(block, bar, int(done[0] or 0) if done else 0)
        for each in sorted(found, key=lambda match: match.start()):
            stream = self._streams[launcher_at(block, each.start())]
            if each.re is _BAR:
                stream.epochs[-1].append(self._bar(block, each))
            elif int(each[1]) == stream.numbers[-1] and not stream.epochs[-1]:
                stream.repeats[-1] += 1
            else:
                stream.epochs.append([])
                stream.numbers.append(int(each[1]))
                stream.repeats.append(1)

    def _bar(self, block: bytes, found: re.Match[bytes], done: int | None = None) -> _Bar:
        """Keras rounds both the whole time and the time of a step. Whichever is finer counts, if they agree."""
        count = int(found[1]) if done is None else done
        elapsed_s = number(found["elapsed"][:-1])
        seconds, error_s = elapsed_s, 0.5
        if found["each"]:
            unit_s = _SCALE[found["scale"]] * count
            stepwise_s = number(found["each"]) * unit_s
            agrees = abs(stepwise_s - elapsed_s) <= 0.5 + unit_s / 2
            if (unit_s < 1 and agrees) or not elapsed_s or done is not None:
                seconds, error_s = stepwise_s, unit_s / 2
        rest = re.split(rb"[\r\n]", block[found.end() : found.end() + 2000], maxsplit=1)[0]
        by_examples = found["unit"] == b"sample" or count == self._examples
        provisional = bool(found["drawn"]) and not elapsed_s
        return _Bar(count, seconds, error_s, by_examples, b": " in rest, b" val_" in rest, provisional)

    def ranks(self) -> list[Rank]:
        timed = [
            who for who, stream in self._streams.items() if any(bar.seconds > 0 for e in stream.epochs for bar in e)
        ]
        if not timed and self._unfinished and self._unfinished.seconds > 0:
            rows = rows_of([self._unfinished.steps], [self._unfinished.seconds])
            notice = (
                f"{self._source.label} ends before its first bar does, so this is the mean that the bar last showed."
            )
            return [logged_rank(self._source, rows, Logged(), notice)]
        return [self._rank(who, self._streams[who]) for who in in_order(timed)]

    def _rank(self, speaker: Speaker, stream: _Stream) -> Rank:
        label, pooled = self._source.label, int(np.median(stream.repeats[1:] or [1]))
        rows: list[tuple[_Bar, StepKind, int]] = []
        epoch, titled = 0, any(stream.epochs[1:])
        for printed, bars in zip(stream.numbers, map(_final, stream.epochs), strict=True):
            own = [bar for bar in bars if bar.validated][:1] or [bar for bar in bars if bar.has_metrics][:1]
            if not printed:  # fit(epochs=1) prints no title
                own = [] if titled else [bar for bar in bars if bar.has_metrics and bar.steps == own[0].steps]
            for bar in own:
                epoch = max(epoch + 1, printed)  # a second fit() counts on from the first
                rows.append((bar, StepKind.TRAIN, epoch))
            # A bar before an epoch's own was drawn by its validation or callbacks, whose time the epoch includes.
            later = bars[bars.index(own[-1]) + 1 :] if own else bars
            rows += [(bar, StepKind.EVAL, 0) for bar in later if not (pooled > 1 and own and bar.steps == own[0].steps)]
        bars = [bar for bar, kind, _ in rows if kind == StepKind.TRAIN]
        steps = rows_of(
            [bar.steps for bar, _, _ in rows],
            [bar.seconds for bar, _, _ in rows],
            index=0,
            kind=[kind for _, kind, _ in rows],
            epoch=np.array([epoch for _, _, epoch in rows]),
        )
        notices = []
        if bars and not titled:
            notices.append(f"{label} has no `Epoch` lines: its bars were taken for training, but may be evaluate()'s.")
        if any(bar.validated for bar in bars):
            notices.append(f"{label}: Keras's time for an epoch includes its validation, so training itself is faster.")
        if (error := max((bar.error_s / bar.seconds for bar in bars if bar.seconds > 0), default=0)) > COARSE:
            notices.append(f"{label}: Keras rounds its times, which moves these by up to {error:.0%}.")
        if len(bars) == 1:
            notices.append(f"{label} has one epoch, so warm-up could not be left out.")
        by_examples = any(bar.by_examples for bar in bars)
        if by_examples:
            notices.append(f"{label}'s bars count examples, not steps: --batch-size gives the steps.")
        facts = Logged(int(len(bars) > 1), "example" if by_examples else "step", pooled, pooled)
        return logged_rank(self._source, steps, facts, *notices, speaker=speaker)


def _final(bars: list[_Bar]) -> list[_Bar]:
    """Without those that were drawn again."""
    kept: list[_Bar] = []
    redrawn = False
    for bar in bars:
        redrawn = bool(kept) and kept[-1].provisional and kept[-1].steps == bar.steps and not redrawn
        if redrawn:
            kept.pop()
        kept.append(bar)
    return kept
