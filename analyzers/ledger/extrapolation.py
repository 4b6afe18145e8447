"""Carry what trace windows showed of a few calls and gaps to the ones that resemble them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tfscope.analyzers.ledger.stacks import Lines, where_in
from tfscope.analyzers.timeline import DROP, UNKNOWN, Blame, Mix, Seconds, shares
from tfscope.recording.notes import Site
from tfscope.report.findings import Where

# Two pieces resemble each other if neither is this many times the other's length, or they differ by so little.
RESEMBLANCE, NOISE_S = 2.5, 0.002
# A call longer than any traced by less than this is put down to the machine's jitter, not to an unseen cause.
JITTER_S = 0.03
# At most this much of a traced call's dispatch is put down to the tracing, unless it launches kernels.
TRACING_DISPATCH = 0.3
# A call stands for another graph's only if this share of it is ops and their dispatch.
NEARLY_ALL = 0.9
DEVICE = ("compute", "transfer", "communication")
_KERAS_FUNCTIONS = ("one_step_on_data", "multi_step_on_iterator", "train_function", "test_function", "predict_function")


@dataclass(frozen=True)
class Traced:
    """The mean of `count` traced pieces of one origin and about one length."""

    count: int
    seconds: Seconds

    @cached_property
    def length_s(self) -> float:
        return max(sum(self.seconds.values()), 1e-9)

    def share(self, *categories: str) -> float:
        return sum(value for blame, value in self.seconds.items() if blame.category in categories) / self.length_s


@dataclass(frozen=True)
class Observed:
    """What trace windows showed, in sums. Pieces are keyed by their site and the bin of their length."""

    counts: dict[tuple[int, int], int] = field(default_factory=dict)
    seconds: dict[tuple[int, int], Seconds] = field(default_factory=dict)
    waits: Seconds = field(default_factory=dict)
    """For input, by stage and op."""
    work: dict[int, Seconds] = field(default_factory=dict)
    """What an asynchronous device did for the calls of a site."""
    queued: dict[int, float] = field(default_factory=dict)
    """For how many calls."""

    def by_site(self) -> dict[int, list[Traced]]:
        traced: dict[int, list[Traced]] = defaultdict(list)
        for key, count in self.counts.items():
            traced[key[0]].append(Traced(count, {blame: value / count for blame, value in self.seconds[key].items()}))
        return traced


@dataclass(frozen=True)
class Evidence:
    """What holds for the whole rank."""

    asynchronous: bool
    input_in_memory: bool
    """Every pipeline only slices arrays, so a step that reads one does not wait for it."""
    waits: Mix
    """How all traced waits for input were shared among stages and ops."""


def site_where(site: Site, lines: Lines, named: bool = False) -> Where:
    """The line that makes the call; if `named`, with the function called rather than the one around the line."""
    where = where_in(lines, site.file, site.line, site.function)
    users = named and site.name.isidentifier() and not site.name.startswith(_KERAS_FUNCTIONS) and site.kind != "trace"
    return replace(where, function=site.name) if users else where


def _nearest(length_s: float, traced: Sequence[Traced]) -> Traced | None:
    """The closest in length. A lone piece, which may be a fluke, must be a little closer than a crowd."""
    return min(traced, key=lambda t: abs(math.log(t.length_s / length_s)) + 0.3 / t.count, default=None)


def _resembles(length_s: float, traced: Traced) -> bool:
    return 1 / RESEMBLANCE < length_s / traced.length_s < RESEMBLANCE or abs(length_s - traced.length_s) < NOISE_S


def borrowed(site: Site, length_s: float, others: Mapping[Site, Sequence[Traced]]) -> list[Traced]:
    """Return how like calls of other graphs divided into ops and dispatch, for a graph that no window has traced.

    A job that trains one model after another may have had all its windows in the first.
    """
    if site.eager or not site.runs_model:
        return []
    found = []
    for other, pieces in others.items():
        for piece in pieces if other.kind == site.kind and not other.eager else ():
            seconds = {Blame(name): piece.share(name) * piece.length_s for name in ("compute", "framework")}
            if _resembles(length_s, piece) and piece.share("compute", "framework") >= NEARLY_ALL:
                found.append(Traced(piece.count, seconds))
    return found


def call_mix(site: Site, where: Where, length_s: float, traced: Sequence[Traced], evidence: Evidence) -> Mix:
    if site.kind in ("io", "trace"):
        return {Blame("io" if site.kind == "io" else "compile", where): 1.0}
    nearest = _nearest(length_s, traced)
    if nearest is None or (site.kind == "input" and site.name != "next"):
        return _untraced(site, where, evidence)
    seconds: Seconds = defaultdict(float)
    for blame, value in nearest.seconds.items():
        seconds[Blame("framework", where) if blame.category == "framework" else blame] += value
    if evidence.asynchronous and site.kind != "input" and not site.eager and UNKNOWN in seconds:
        seconds[Blame("compute")] += seconds.pop(UNKNOWN)  # kernels were not traced, but waits for input were
    if site.kind == "input":  # all of it is a wait, but for what the device does meanwhile
        waited_s = seconds.pop(UNKNOWN, 0.0)
        if length_s > NOISE_S:
            waited_s += seconds.pop(Blame("framework", where), 0.0)
        _add(seconds, _untraced(site, where, evidence), waited_s)
    excess_s = length_s - nearest.length_s
    if excess_s < 0 and site.kind != "input":
        # Most of what tracing adds to a call falls between its ops, so that is what an untraced call has less of.
        dispatch = Blame("framework", where)
        seconds[dispatch] -= min(-excess_s, seconds[dispatch] * (1 if evidence.asynchronous else TRACING_DISPATCH))
    if _resembles(length_s, nearest) or excess_s < 0:
        return shares(seconds)
    if site.kind == "input":
        _add(seconds, _untraced(site, where, evidence), excess_s)
    elif site.reads_input and not evidence.input_in_memory and excess_s > JITTER_S and nearest.share("input") < 0.6:
        seconds[UNKNOWN] += excess_s
    elif evidence.asynchronous and not site.eager and not site.reads_input:  # it waited for room in the queue
        device = {blame: value for blame, value in nearest.seconds.items() if blame.category in DEVICE and value > 0}
        _add(seconds, shares(device) if device else {Blame("compute"): 1.0}, excess_s)
    return shares(seconds)


def _untraced(site: Site, where: Where, evidence: Evidence) -> Mix:
    """What the kind of call alone says."""
    if site.kind == "input":
        if site.name != "next":  # making or dropping an iterator
            return {Blame("input", replace(where, op=DROP) if site.name == "close" else where): 1.0}
        return evidence.waits or {Blame("input"): 1.0}
    if site.kind == "sync":
        return {Blame("compute") if evidence.asynchronous else Blame("framework", where): 1.0}
    if site.eager or (site.reads_input and not evidence.input_in_memory):
        return {Blame("unattributed", where): 1.0}
    return {Blame("compute"): 1.0}


def gap_mix(sampled: Mix, length_s: float, traced: Sequence[Traced], evidence: Evidence) -> Mix:
    """What the stacks say of a gap, less the part through which the device worked."""
    nearest = _nearest(length_s, traced)
    busy = nearest.share(*DEVICE) if nearest else 0.0
    if nearest is None or busy <= 0:
        return sampled
    if not _resembles(length_s, nearest):  # queued work runs out
        busy = min(busy * nearest.length_s / length_s, busy)
    # Eager ops run while the stack is in TensorFlow, so the device's share comes out of the framework's first.
    framework = sum(share for blame, share in sampled.items() if blame.category in ("framework", "compute"))
    first = min(busy, framework)
    rest = (busy - first) / (1 - framework) if evidence.asynchronous and framework < 1 else 0.0
    seconds: Seconds = defaultdict(float)
    for blame, share in sampled.items():
        seconds[blame] = share * (1 - (first / framework if blame.category in ("framework", "compute") else rest))
    working = shares({blame: value for blame, value in nearest.seconds.items() if blame.category in DEVICE})
    _add(seconds, working, 1 - sum(seconds.values()))
    return shares(seconds)


def _add(seconds: Seconds, mix: Mix, total_s: float) -> None:
    for blame, share in mix.items():
        seconds[blame] += share * total_s
