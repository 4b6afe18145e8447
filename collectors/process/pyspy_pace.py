"""Chooses py-spy's rate, and how often it is restarted, so that its measured CPU use fits a budget."""

from __future__ import annotations

from dataclasses import dataclass

TOP_RATE_HZ, LOWEST_RATE_HZ = 100, 1
FIRST_CHUNK_S, SHORTEST_CHUNK_S, LONGEST_CHUNK_S = 0.6, 2.0, 30.0
# A chunk cannot be read until it ends, so it is at most this share of what came before it.
UNWRITTEN_SHARE = 0.4
# How the budget is spent: on starting py-spy again, on boosts, and what is left on steady sampling.
RESTART_SHARE, BOOST_SHARE = 0.35, 0.15
# Boosts that can follow each other at once. A job that changes phase every second must not stay at the top rate.
BOOSTS_SAVED = 3
# What a boost costs with its way down, over what its seconds at the top rate cost.
BOOST_MARKUP = 2.5
# What has been sampled for long is known well enough: after this time the budget shrinks in proportion, to a floor.
KNOWN_S, LEAST_BUDGET = 15.0, 0.003
# The weight of the newest measurement of a cost.
SMOOTHING = 0.4


@dataclass(frozen=True)
class SamplingPlan:
    """What the next py-spy should do."""

    rate_hz: int
    length_s: float
    rest_s: float = 0.0
    """A pause after it, when even the lowest rate costs too much."""


class Pace:
    """All times are seconds on one monotonic clock."""

    def __init__(self, budget: float, burst_s: float, now: float, eases: bool = False) -> None:
        self._budget, self._burst_s, self._least = budget, burst_s, LEAST_BUDGET if eases else budget
        self._began, self._top_until = now, now + burst_s
        self._saved_s, self._saved_at = BOOSTS_SAVED * burst_s, now
        self._rate_hz = TOP_RATE_HZ
        self._start_cpu_s, self._sample_cpu_s = 0.04, 0.0008  # typical, until measured
        self._first = True
        self._changed = float("inf")  # nothing is known before training begins

    def renew(self, now: float) -> None:
        """The job has changed, so the whole budget is spent on it again."""
        self._changed = now

    def measured(self, start_cpu_s: float, sampling_cpu_s: float, samples: float) -> None:
        """Learn from a py-spy that has ended."""
        self._start_cpu_s += SMOOTHING * (start_cpu_s - self._start_cpu_s)
        if samples >= 1:
            self._sample_cpu_s += SMOOTHING * (max(sampling_cpu_s / samples, 1e-5) - self._sample_cpu_s)

    def boost(self, now: float) -> bool:
        """Go to the top rate if the savings allow. True if the py-spy now running is slower than that."""
        top_cost = TOP_RATE_HZ * self._sample_cpu_s + self._start_cpu_s / SHORTEST_CHUNK_S
        earned_s = (now - self._saved_at) * BOOST_SHARE * self._budget / (BOOST_MARKUP * top_cost)
        self._saved_s, self._saved_at = min(self._saved_s + earned_s, BOOSTS_SAVED * self._burst_s), now
        top_from = max(now, self._top_until)
        added_s = min(now + self._burst_s - top_from, self._saved_s)
        if top_from + added_s - now < self._burst_s / 2 or added_s <= 0:
            return False
        self._saved_s -= added_s
        self._top_until = top_from + added_s
        return self._rate_hz < TOP_RATE_HZ

    def next(self, now: float) -> SamplingPlan:
        first, self._first = self._first, False
        if now < self._top_until:
            self._rate_hz = TOP_RATE_HZ
            return SamplingPlan(TOP_RATE_HZ, FIRST_CHUNK_S if first else SHORTEST_CHUNK_S)
        budget = max(self._budget * KNOWN_S / max(now - self._changed, KNOWN_S), min(self._budget, self._least))
        length_s = min(max(self._start_cpu_s / (RESTART_SHARE * budget), SHORTEST_CHUNK_S), LONGEST_CHUNK_S)
        steady = (1 - BOOST_SHARE) * budget
        affordable_hz = int((steady - self._start_cpu_s / length_s) / self._sample_cpu_s)
        rate_hz = min(max(affordable_hz, LOWEST_RATE_HZ), TOP_RATE_HZ)
        if not first and self._rate_hz // 2 > rate_hz * 1.5:  # on the way down from a boost
            self._rate_hz //= 2
            return SamplingPlan(self._rate_hz, SHORTEST_CHUNK_S)
        self._rate_hz = rate_hz
        cpu_s = self._start_cpu_s + rate_hz * length_s * self._sample_cpu_s
        rest_s = max(cpu_s / steady - length_s, 0.0) if affordable_hz < LOWEST_RATE_HZ else 0.0
        young_s = max(UNWRITTEN_SHARE * (now - self._began), SHORTEST_CHUNK_S)
        return SamplingPlan(rate_hz, length_s, rest_s) if length_s <= young_s else SamplingPlan(rate_hz, young_s)
