"""Find the shape that every epoch has: which of its steps are slow or fast, and whether a pause follows it."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tfscope.analyzers.fluctuation.classify import LEAST_COST, LEAST_EFFECT
from tfscope.analyzers.fluctuation.rows import Cycles
from tfscope.analyzers.fluctuation.series import means
from tfscope.recording.tables import Column

# The first epochs show the shape as well as all of them would, and a longer epoch is taken in this many parts.
MAX_EPOCHS = 64
MAX_PLACES = 512
# A place is a spike if its median step takes this many times the usual one.
SPIKE_TIMES = 3
# A stretch of steps must account for this share of the differences between places, and have this many places.
STRETCH_EXPLAINS = 0.5
LEAST_STRETCH = 2
# Steps that cost less than this share of the time are not worth a word.
LEAST_SHARE = 0.005
NOTABLE_EFFECT = 0.5
# The last steps of any epoch take batches that were fetched ahead. Fewer fast steps than this are no pattern.
LEAST_FAST_WIDTH = 0.15
_WEIGHTS = {"slow": 1.0, "pause": 0.5, "fast": 0.01}


@dataclass(frozen=True, eq=False)
class Feature:
    """Some steps of each epoch that differ from the usual ones, or the pause after its last."""

    kind: Literal["slow", "fast", "pause"]
    rows: Column
    """A mask of the rows of the Cycles."""
    steps: list[tuple[int, int]]
    """The first and last step of each run of them, counted from 1."""
    seconds: float
    """The mean of one such step, or pause."""
    share: float
    """The share of the time that it adds. For fast steps, that is what the usual ones add."""


@dataclass(frozen=True, eq=False)
class TypicalEpoch:
    usual_s: float
    usual: Column
    """A mask of the rows that belong to no feature."""
    features: list[Feature]
    """In the order in which they come."""

    @property
    def main(self) -> Feature:
        """Return the feature that the report leads with. Slow steps say most about the job, and fast ones least."""
        return max(self.features, key=lambda each: each.share * _WEIGHTS[each.kind])

    def effect_of(self, feature: Feature) -> float:
        """Return how much longer the slow steps take than the fast ones. A pause lengthens the step before it."""
        if feature.kind == "pause":
            return feature.seconds / self.usual_s
        return max(feature.seconds / self.usual_s, self.usual_s / feature.seconds) - 1


def typical_epoch(cycles: Cycles, slow: Column) -> TypicalEpoch | None:
    """`slow` masks the rows that the test found slow. They are the shape where no simpler one fits."""
    places = _Places(cycles)
    profile = places.medians(cycles.step_s)
    spikes = profile > SPIKE_TIMES * np.nanmedian(profile)
    stretch = _stretch_in(np.where(spikes, np.nan, profile))
    found = _described(cycles, places, [spikes, stretch])
    if found is None:
        slow_share = places.medians(slow.astype(float))
        found = _described(cycles, places, [slow_share < 0.5 if slow.mean() > 0.5 else slow_share > 0.5])
        if found is None or (len(found.main.steps) > 1 and found.main.share < LEAST_COST):
            return None
    main = found.main
    if main.kind == "fast" and main.rows.mean() < LEAST_FAST_WIDTH:
        return None
    return replace(found, features=[each for each in found.features if each is main or _is_notable(each, found)])


def _is_notable(feature: Feature, epoch: TypicalEpoch) -> bool:
    """The test has vouched only for the main feature, so another has to be plain to see."""
    return feature.share >= LEAST_COST and epoch.effect_of(feature) >= NOTABLE_EFFECT


class _Places:
    """Each row's place in its epoch. The first row has one to itself, however long the epoch is."""

    def __init__(self, cycles: Cycles) -> None:
        assert cycles.epoch_steps
        series = cycles.series
        self._first_step = np.round(series.position * cycles.epoch_steps - cycles.count / 2).astype(np.int64)
        self._first_step = np.maximum(self._first_step, 0)
        self._last_step = np.minimum(self._first_step + cycles.count, round(cycles.epoch_steps))
        width = max(float(np.median(cycles.count)), cycles.epoch_steps / MAX_PLACES)
        self.of_row = np.ceil(self._first_step / width).astype(np.int64)
        self.count = int(self.of_row.max()) + 1
        self._epoch = np.cumsum(np.diff(series.epoch, prepend=series.epoch[0]) != 0)

    def medians(self, values: Column) -> Column:
        """Return each place's median over the epochs. It is NaN where fewer than two epochs have the place."""
        used = self._epoch < MAX_EPOCHS
        cells = self._epoch[used] * self.count + self.of_row[used]
        table = means(cells, values[used], MAX_EPOCHS * self.count).reshape(MAX_EPOCHS, self.count)
        table[:, (~np.isnan(table)).sum(axis=0) < 2] = np.nan
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # places that are empty
            return np.asarray(np.nanmedian(table, axis=0))

    def runs(self, chosen: Column) -> list[tuple[int, int]]:
        """Return the first and last step of each run of the chosen places."""
        edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2)
        masks = ((self.of_row >= first) & (self.of_row < end) for first, end in edges)
        return [(int(self._first_step[rows].min()) + 1, int(self._last_step[rows].max())) for rows in masks]


def _stretch_in(profile: Column) -> Column:
    """Split the places into one run and the rest, and return the smaller part if the two differ enough."""
    chosen = np.zeros(len(profile), bool)
    known = np.flatnonzero(~np.isnan(profile))
    total = len(known)
    if total < 2 * LEAST_STRETCH:
        return chosen
    levels = np.log(profile[known])
    levels -= levels.mean()
    sums = np.append(0, np.cumsum(levels))
    first, end = np.triu_indices(total + 1, LEAST_STRETCH)
    fits = end - first <= total - LEAST_STRETCH
    first, end = first[fits], end[fits]
    lengths = end - first
    differences = (sums[end] - sums[first]) * total / (lengths * (total - lengths))
    explained = differences**2 * lengths * (total - lengths) / total
    best = int(np.argmax(explained))
    if explained[best] < STRETCH_EXPLAINS * (levels @ levels) or abs(differences[best]) < np.log1p(LEAST_EFFECT):
        return chosen
    chosen[known[first[best]] : known[end[best] - 1] + 1] = True
    if 2 * lengths[best] > total:
        chosen = ~chosen
    return np.asarray(chosen & ~np.isnan(profile))


def _described(cycles: Cycles, places: _Places, groups: list[Column]) -> TypicalEpoch | None:
    """Each group is a mask of places. Return None if none of them matters, and there is no pause."""
    usual = np.ones(len(cycles.count), bool)
    for group in groups:
        usual &= ~group[places.of_row]
    if not usual.any():
        return None
    usual_s = cycles.mean_step_s(usual)
    features = []
    for group in groups:
        rows = group[places.of_row]
        if not rows.any():
            continue
        seconds = cycles.mean_step_s(rows)
        longer = rows if seconds > usual_s else usual
        share = abs(seconds - usual_s) * float(cycles.count[longer].sum()) / cycles.total_s
        if share >= LEAST_SHARE:
            features.append(Feature("slow" if seconds > usual_s else "fast", rows, places.runs(group), seconds, share))
    features.sort(key=lambda each: each.steps[0])
    if pause := _pause(cycles):
        features.append(pause)
    return TypicalEpoch(usual_s, usual, features) if features else None


def _pause(cycles: Cycles) -> Feature | None:
    rows = (cycles.after_s > 0) & (np.diff(cycles.series.epoch, append=-1) != 0)
    share = float(cycles.after_s[rows].sum()) / cycles.total_s
    if share < LEAST_COST:
        return None
    return Feature("pause", rows, [], float(cycles.after_s[rows].mean()), cycles.pause_share)
