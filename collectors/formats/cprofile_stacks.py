"""Put likely stacks together from a profile that knows only each function's direct callers.

A function's own time is divided among chains of callers. A wrapper that everything passes through, as Keras's error
handler is, hides which caller led to which callee. So a long call is not put inside a short one, and no caller gets
more time than it spent there. The chains are then weighted again, towards each function's cumulative time.
"""

from __future__ import annotations

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Key = tuple[str, int, str]
"""A function's file, first line and name."""
Chain = tuple[Key, ...]
"""A function and its callers, the innermost first."""
_Odds = tuple[list[Key | None], list[float]]

# One chain is drawn for each such share of the time.
DRAWN_SHARE = 5e-4
# A call with less than this share of the time is not followed beyond its caller.
FOLLOWED_SHARE = 1e-6
# The chains are fitted to the cumulative time of each function that has this share of the time.
FITTED_SHARE = 0.01
FITTING_ROUNDS = 30
MAX_FITTED = 1000
MAX_CALLERS = 150
LEAST_S = 1e-12


@dataclass(frozen=True)
class Calls:
    count: float
    own_s: float
    cumulative_s: float

    @property
    def each_s(self) -> float:
        return self.cumulative_s / max(self.count, 1)


@dataclass(frozen=True)
class Function:
    calls: Calls
    callers: Mapping[Key, Calls]
    """The calls that each one made to it."""

    def calls_from_anywhere(self) -> dict[Key | None, Calls]:
        """None stands for the outside. `exec` runs the whole program from there, and is called inside it too."""
        found: dict[Key | None, Calls] = dict(self.callers.items())
        outside = self.calls.count - sum(each.count for each in self.callers.values())
        if outside > 0:
            found[None] = Calls(outside, 0.0, self.calls.cumulative_s)
        return found


def likely_stacks(functions: Mapping[Key, Function]) -> list[tuple[Chain, float]]:
    """Return chains with their seconds. Each function's own time, and its direct caller's share of that, are exact."""
    total_s = sum(function.calls.own_s for function in functions.values())
    callers = _Callers(functions)
    found: dict[Chain, float] = defaultdict(float)
    for start, seconds in _direct_calls(functions):
        if len(start) == 1 or seconds < FOLLOWED_SHARE * total_s:
            found[start] += seconds
            continue
        draws = math.ceil(seconds / (DRAWN_SHARE * total_s))
        for chain, count in callers.chains_from(start, draws):
            found[chain] += seconds * count / draws
    chains = list(found)
    return list(zip(chains, _fitted(chains, list(found.values()), functions), strict=True))


def _direct_calls(functions: Mapping[Key, Function]) -> Iterator[tuple[Chain, float]]:
    """Divide each function's own time among its callers. The time of its calls to itself goes to them too."""
    for key, function in functions.items():
        if function.calls.own_s <= 0:
            continue
        weights = {caller: each.own_s for caller, each in function.callers.items() if caller != key and each.own_s}
        total = sum(weights.values())
        if not weights:
            yield (key,), function.calls.own_s
        for caller, weight in weights.items():
            yield (key, caller), function.calls.own_s * weight / total


class _Callers:
    """Draws callers at random, and the same ones each time that a profile is read."""

    def __init__(self, functions: Mapping[Key, Function]) -> None:
        self._functions = functions
        self._random = random.Random(0)
        self._odds: dict[Key, dict[Key, _Odds]] = {}
        self._outgoing: dict[Key, dict[Key, Calls]] = defaultdict(dict)
        for key, function in functions.items():
            for caller, calls in function.callers.items():
                self._outgoing[caller][key] = calls

    def chains_from(self, start: Chain, draws: int) -> Iterator[tuple[Chain, int]]:
        """Yield whole chains, each with the number of draws that led to it."""
        waiting = [(start, draws)]
        while waiting:
            chain, count = waiting.pop()
            callers, running_sum = self._odds_above(chain[-2:])
            if not callers or len(chain) > MAX_CALLERS:
                yield chain, count
                continue
            drawn = self._random.choices(callers, cum_weights=running_sum, k=count)
            for caller in dict.fromkeys(drawn):
                if caller is None:
                    yield chain, drawn.count(caller)
                else:
                    waiting.append(((*chain, caller), drawn.count(caller)))

    def _odds_above(self, call: Chain) -> _Odds:
        """Return who may have called the function that makes this call, and the running sum of their weights."""
        callee, key = call
        if key not in self._odds:
            self._odds[key] = self._odds_by_callee(key)
        return self._odds[key][callee]

    def _odds_by_callee(self, key: Key) -> dict[Key, _Odds]:
        incoming = self._functions[key].calls_from_anywhere()
        incoming = {caller: calls for caller, calls in incoming.items() if caller != key and calls.cumulative_s}
        outgoing = self._outgoing[key]
        if not incoming:
            return dict.fromkeys(outgoing, ([], []))
        shares = _shared_out(list(incoming.values()), list(outgoing.values()))
        callers = list(incoming)
        return {callee: (callers, np.cumsum(row).tolist()) for callee, row in zip(outgoing, shares, strict=True)}


def _shared_out(incoming: Sequence[Calls], outgoing: Sequence[Calls]) -> NDArray[np.float64]:
    """Return the seconds of each call that a function makes, by its own caller. None gets more than it spent there."""
    room_s = np.array([calls.cumulative_s for calls in incoming])
    wanted_s = np.array([[max(calls.cumulative_s, LEAST_S)] for calls in outgoing])
    outer_s = np.array([calls.each_s for calls in incoming])
    inner_s = np.array([[max(calls.each_s, LEAST_S)] for calls in outgoing])
    shares = room_s * np.minimum(outer_s / inner_s, 1) ** 2
    for _ in range(FITTING_ROUNDS if len(incoming) > 1 else 0):
        shares *= wanted_s / shares.sum(axis=1, keepdims=True)
        shares /= np.maximum(shares.sum(axis=0) / room_s, 1)
    return np.asarray(shares)


def _fitted(chains: Sequence[Chain], seconds: Sequence[float], functions: Mapping[Key, Function]) -> list[float]:
    """Iterative proportional fitting. Time moves only among chains that begin with the same function and caller."""
    weights = np.array(seconds, float)
    numbers: dict[Chain, int] = {}
    group = np.array([numbers.setdefault(chain[:2], len(numbers)) for chain in chains], np.int64)
    group_s = np.bincount(group, weights)
    by_time = sorted(functions, key=lambda key: -functions[key].calls.cumulative_s)[:MAX_FITTED]
    least_s = FITTED_SHARE * weights.sum()
    rows_under: dict[Key, list[int]] = {key: [] for key in by_time if functions[key].calls.cumulative_s >= least_s}
    for row, chain in enumerate(chains):
        for key in rows_under.keys() & chain:
            rows_under[key].append(row)
    targets = [(np.array(rows), functions[key].calls.cumulative_s) for key, rows in rows_under.items() if rows]
    for _ in range(FITTING_ROUNDS):
        for rows, cumulative_s in targets:
            weights[rows] *= np.clip(cumulative_s / weights[rows].sum(), 0.5, 2)
            weights *= (group_s / np.bincount(group, weights))[group]
    return list(weights.tolist())
