"""Join the probe's calls, the stacks and the trace windows into one timeline.

The probe's clock cuts the training thread's time into calls and the gaps between them, exactly. Stacks share out the
gaps; windows share out the calls, and say how far the device worked through the gaps. Both are samples, so each is
carried only to pieces of the same origin and about the same length.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tfscope.analyzers.ledger.drops import samples_for_gaps, timed_drops
from tfscope.analyzers.ledger.extrapolation import DEVICE, Evidence, Observed, borrowed, call_mix, gap_mix, site_where
from tfscope.analyzers.ledger.phases import BETWEEN, SHUTDOWN, STARTUP, Phases, StepTimes, pauses_of
from tfscope.analyzers.ledger.queue import Queue, queues_work
from tfscope.analyzers.ledger.stacks import Stacks, refine_input
from tfscope.analyzers.timeline import FOREVER, UNKNOWN, Blame, Mix, Seconds, Timeline, added, covered, shares, union
from tfscope.recording import Rank
from tfscope.recording.notes import Mark, Pipeline, Site, Window
from tfscope.recording.tables import Column, Table, column
from tfscope.report.findings import Where

GAP, PAUSE = -1, -2
# A gap this long has enough samples to speak for itself. Only the longest do, which bounds the number of mixes.
LONG_GAP_NS, MAX_LONG_GAPS = 250_000_000, 2000
# A sample this deep inside a gap is not one of a neighbouring call's, whatever the clocks' error.
CLOCK_ERROR_NS = 100_000_000
# Between two calls from Keras, a gap this short with no samples is the framework's own.
TINY_GAP_NS = 500_000
# Tracing is taken to add at most this share to a step, and this much for each event, so that a real slowdown in a
# window is not explained away.
MAX_OVERHEAD, MAX_EVENT_NS = 0.5, 3000
# Gaps after the last epoch are pooled apart from those of every phase.
AFTER_EPOCHS = SHUTDOWN + 1
# Stages that only hand over what is already in memory.
_IN_MEMORY = frozenset({"Tensor", "TensorSlice", "Range", "Batch", "Prefetch", "Repeat", "Shuffle", "Zip", "Take"})


@dataclass(frozen=True, eq=False)
class Pieces(Table):
    start_ns: Column = column(np.int64)
    end_ns: Column = column(np.int64)
    site: Column = column(np.int32)
    """A Site's id, GAP or PAUSE."""
    compiling: Column = column(bool)


@dataclass(frozen=True)
class TracedWindow:
    window: Window
    timeline: Timeline
    events: int
    work: Seconds = field(default_factory=dict)
    """What the devices were seen to do, as a mean over them."""
    seen: float | None = None
    """The share of the window's steps that the work is of. None where there are no launches."""
    runs: float | None = None
    """Failing that, how many runs of one XLA program the work is."""
    graphs_off: bool = False


@dataclass(frozen=True)
class Attributed:
    timeline: Timeline
    observed: list[Observed]
    """What each window showed."""
    thread: Timeline | None = None
    """Where NVML alone saw the device: the timeline with nothing hidden behind it."""


def attribute(
    rank: Rank,
    times: StepTimes,
    phases: Phases,
    stacks: Stacks,
    windows: Sequence[TracedWindow],
    producers: Mix,
    asynchronous: bool,
    earlier: Observed,
    utilisation: float | None = None,
) -> Attributed:
    """`earlier` is what windows outside this data showed. `utilisation` is NVML's, for a GPU that none of them saw."""
    sites = {site.id: site for site in rank.notes(Site)}
    pieces = cut(rank, int(phases.start_ns[0]), int(phases.end_ns[-1]), _drops(rank, stacks, sites))
    length_ns = pieces.end_ns - pieces.start_ns
    # Lengths within a factor of 1.4 share a bin.
    size = np.round(2 * np.log2(np.maximum(length_ns, 1))).astype(np.int64)
    window_of = _window_of(pieces, windows)
    own = [_observe(pieces, size, each, asynchronous, rank.steps.start_ns, sites) for each in windows]
    observed: Observed = added([earlier, *own])
    traced = observed.by_site()
    lenders = {sites[site]: each for site, each in traced.items() if site in sites and not asynchronous}
    evidence = Evidence(asynchronous, _input_in_memory(rank), shares(observed.waits) if observed.waits else {})
    overheads = [_overhead(each, times, pieces) for each in windows]
    gap_class, gap_mixes = _classify_gaps(pieces, phases, stacks, _trained_ns(rank))

    gil = stacks.gil_held_by_producers(phases.ledger())

    def mix_of(piece: int) -> Mix:
        return _behind_gil(own_mix(piece), gil)

    def own_mix(piece: int) -> Mix:
        site, seconds = int(pieces.site[piece]), float(length_ns[piece]) / 1e9
        if site == PAUSE:
            return {Blame("profiler"): 1.0}
        if site == GAP:
            return gap_mix(gap_mixes[gap_class[piece]], seconds, traced.get(GAP, []), evidence)
        if site not in sites:
            return {UNKNOWN: 1.0}
        if pieces.compiling[piece]:
            return {Blame("compile", site_where(sites[site], stacks.lines, named=True)): 1.0}
        where = site_where(sites[site], stacks.lines)
        like = traced.get(site) or borrowed(sites[site], seconds, lenders)
        mix = refine_input(call_mix(sites[site], where, seconds, like, evidence), producers)
        overhead = overheads[window_of[piece]] if window_of[piece] >= 0 else 0.0
        return _with_overhead(mix, overhead)

    group = _group(pieces.site - PAUSE, pieces.compiling, size, gap_class, np.where(pieces.site >= 0, window_of + 1, 0))
    _, first, mix = np.unique(group, return_index=True, return_inverse=True)
    timeline = Timeline(pieces.start_ns, pieces.end_ns, mix, [mix_of(piece) for piece in first.tolist()])
    if not asynchronous:
        return Attributed(timeline, own)
    queue = Queue(timeline, pieces.site, pieces.compiling, phases, sites, times.backlogs)
    if observed.queued:
        work = {site: {b: s / count for b, s in observed.work[site].items()} for site, count in observed.queued.items()}
        return Attributed(queue.doing(work), own)
    if utilisation is not None:
        return Attributed(queue.busy_for(utilisation), own, timeline)
    unmeasured = {id: {Blame("compute"): 1e-12} for id, site in sites.items() if site.kind == "train"}
    return Attributed(queue.doing(unmeasured) if times.backlogs and unmeasured else timeline, own)


def _input_in_memory(rank: Rank) -> bool:
    stages = [stage for pipeline in rank.notes(Pipeline) for stage in pipeline.stages]
    # Keras feeds arrays through maps of its own, which have no line of the user's.
    return bool(stages) and all(stage.kind in _IN_MEMORY or not (stage.file or stage.python) for stage in stages)


def _behind_gil(mix: Mix, gil: Mix) -> Mix:
    """TensorFlow's Python gives up the GIL at every op, and a producer in plain Python keeps it for 5 ms each time."""
    if not gil:
        return mix
    moved: dict[Blame, float] = defaultdict(float)
    for blame, share in mix.items():
        lost = blame.category == "framework"
        moved[blame] += share * (1 - lost * sum(gil.values()))
        for producer, part in gil.items() if lost else ():
            moved[producer] += share * part
    return moved


def _group(*codes: Column) -> Column:
    group = np.zeros(len(codes[0]), np.int64)
    for code in codes:
        group = group * (int(code.max(initial=0)) + 1) + code
    return group


def _drops(rank: Rank, stacks: Stacks, sites: dict[int, Site]) -> Pieces:
    """Each line that dropped an iterator is added to `sites`."""
    rows = []
    ids: dict[Where, int] = {}
    for start_ns, end_ns, user, *_ in timed_drops(rank, stacks):
        if user not in ids:
            ids[user] = max([*sites, int(rank.calls.site.max(initial=0))]) + 1
            sites[ids[user]] = Site(ids[user], "input", "close", user.file, user.line, user.function)
        rows.append((start_ns, end_ns, ids[user]))
    return Pieces.from_rows(rows)


def cut(rank: Rank, start_ns: int, end_ns: int, others: Pieces | None = None) -> Pieces:
    """All of the time, as calls, their compiling parts, pauses and gaps."""
    calls = rank.calls
    compile_ns = np.zeros(len(calls), np.int64)
    for site in np.unique(calls.site[calls.flags != 0]):
        rows, length_ns = calls.site == site, calls.end_ns - calls.start_ns
        plain, flagged = length_ns[rows & (calls.flags == 0)], rows & (calls.flags != 0)
        compile_ns[flagged] = np.maximum(length_ns[flagged] - int(np.median(plain) if len(plain) else 0), 0)
    compiled = compile_ns > 0
    paused_ns, resumed_ns = pauses_of(rank)
    split_ns = calls.start_ns + compile_ns
    known = Pieces.concat(
        [
            Pieces.of(start_ns=calls.start_ns, end_ns=split_ns, site=calls.site, compiling=True)[compiled],
            Pieces.of(start_ns=split_ns, end_ns=calls.end_ns, site=calls.site),
            Pieces.of(start_ns=paused_ns, end_ns=resumed_ns, site=PAUSE),
            Pieces.empty() if others is None else others,
        ]
    )
    known = known[np.argsort(known.start_ns, kind="stable")]
    ends = np.maximum.accumulate(np.clip(known.end_ns, start_ns, end_ns))
    starts = np.minimum(np.maximum(known.start_ns, np.append(start_ns, ends)[:-1]), ends)
    edges = np.append(np.append(start_ns, np.column_stack([starts, ends]).ravel()), end_ns)
    site, compiling = np.full(len(edges) - 1, GAP, np.int32), np.zeros(len(edges) - 1, bool)
    site[1::2], compiling[1::2] = known.site, known.compiling
    return Pieces(edges[:-1], edges[1:], site, compiling)[edges[1:] > edges[:-1]]


def _inside(pieces: Pieces, start_ns: int, end_ns: int) -> slice:
    return slice(np.searchsorted(pieces.start_ns, start_ns), np.searchsorted(pieces.end_ns, end_ns, "right"))


def _window_of(pieces: Pieces, windows: Sequence[TracedWindow]) -> Column:
    window_of = np.full(len(pieces), -1, np.int64)
    for number, each in enumerate(windows):
        window_of[_inside(pieces, each.window.start_ns, each.window.end_ns)] = number
    return window_of


def _observe(
    pieces: Pieces, size: Column, traced: TracedWindow, asynchronous: bool, starts: Column, sites: dict[int, Site]
) -> Observed:
    """What a window shows of each site's calls, and of the gaps, by length."""
    window, timeline = traced.window, traced.timeline
    whole = timeline.over(window.start_ns, window.end_ns)
    observed = Observed(waits={b: value for b, value in whole.items() if b.category == "input" and b.where.stage})
    inside = _inside(pieces, window.start_ns, window.end_ns)
    rows = inside.start + np.flatnonzero((pieces.site[inside] != PAUSE) & ~pieces.compiling[inside])
    starts = starts[(starts >= window.start_ns) & (starts < window.end_ns)]
    every = rows
    if asynchronous and len(starts) >= 3:  # work that was queued across a window's edge is not in it
        rows = rows[(pieces.start_ns[rows] >= starts[1]) & (pieces.end_ns[rows] <= starts[-1])]
    if asynchronous:
        _count_work(observed, traced, pieces[rows if traced.seen is None and traced.runs is None else every], sites)
    for key in set(zip(pieces.site[rows].tolist(), size[rows].tolist(), strict=True)):
        alike = pieces[rows[(pieces.site[rows] == key[0]) & (size[rows] == key[1])]]
        found = timeline.over(*_spans(alike))
        if asynchronous:  # the probe says which calls compile, and these did not
            for blame in [blame for blame in found if blame.category == "compile" and key[0] >= 0]:
                found[Blame("framework")] = found.get(Blame("framework"), 0.0) + found.pop(blame)
        explained_ns = covered(timeline.start_ns, timeline.end_ns, *_spans(alike)).sum()
        outside_s = float((alike.end_ns - alike.start_ns).sum() - explained_ns) / 1e9
        found[UNKNOWN] = found.get(UNKNOWN, 0.0) - outside_s
        # Inside a call, what the profiler does not see is TensorFlow's own Python.
        found[Blame("framework")] = found.get(Blame("framework"), 0.0) + outside_s
        observed.counts[key] = len(alike)
        observed.seconds[key] = {blame: value if value > 1e-10 else 0.0 for blame, value in found.items()}
    return observed


def _count_work(observed: Observed, traced: TracedWindow, pieces: Pieces, sites: dict[int, Site]) -> None:
    """What one call puts on the device, from a window in which only one site queues anything."""
    ids = [id for id in np.unique(pieces.site).tolist() if id in sites and sites[id].kind in ("train", "model")]
    if len(ids) != 1 or not queues_work(sites[ids[0]]):
        return
    work, calls = traced.work, traced.runs or int((pieces.site == ids[0]).sum()) * (traced.seen or 0)
    if traced.seen is None and traced.runs is None:
        work, calls = traced.timeline.over(*_spans(pieces)), int((pieces.site == ids[0]).sum())
    if calls >= 1 and (work := {blame: seconds for blame, seconds in work.items() if blame.category in DEVICE}):
        observed.work[ids[0]], observed.queued[ids[0]] = work, calls


def _spans(pieces: Pieces) -> tuple[Column, Column]:
    return pieces.start_ns, pieces.end_ns


def _overhead(traced: TracedWindow, times: StepTimes, pieces: Pieces) -> float:
    """The share of a window's calls that tracing added, by comparison with the steps around it."""
    steps, window = times.rows, traced.window
    inside = np.flatnonzero((steps.start_ns >= window.start_ns) & (steps.end_ns <= window.end_ns))
    if len(inside) < 2:
        return 0.0
    near = np.arange(max(inside[0] - 20, 0), min(inside[-1] + 21, len(steps)))
    near = near[(steps.kind[near] == steps.kind[inside[0]]) & ~times.disturbed[near] & ~times.warm_up[near]]
    if len(near) < 2:
        return 0.0
    local = pieces[_inside(pieces, int(steps.start_ns[near[0]]) - 1, int(times.until_ns[max(near[-1], inside[-1])]))]
    local = Pieces.concat([local, pieces[_inside(pieces, window.start_ns, window.end_ns)]])
    calls = union(*_spans(local[local.site >= 0]))
    traced_ns, usual_ns = (covered(*calls, *times.intervals(rows)) for rows in (inside, near))
    added_ns = np.median(traced_ns) - np.median(usual_ns)
    if traced.graphs_off:
        return float(max(added_ns * len(inside), 0) / max(traced_ns.sum(), added_ns * len(inside), 1))
    added_ns = min(added_ns, MAX_OVERHEAD * np.median(traced_ns))
    return float(np.clip(added_ns * len(inside), 0, traced.events * MAX_EVENT_NS) / max(traced_ns.sum(), 1))


def _with_overhead(mix: Mix, overhead: float) -> Mix:
    if not overhead:
        return mix
    # Dispatch is what tracing slows, so its share goes first.
    dispatch = sum(share for blame, share in mix.items() if blame.category == "framework")
    first = min(dispatch, overhead)
    kept = {True: 1 - first / (dispatch or 1), False: 1 - (overhead - first) / (1 - dispatch or 1)}
    return {**{b: share * kept[b.category == "framework"] for b, share in mix.items()}, Blame("profiler"): overhead}


def _classify_gaps(pieces: Pieces, phases: Phases, stacks: Stacks, trained_ns: int) -> tuple[Column, list[Mix]]:
    """For each piece, which of the returned mixes the stacks give it, were it a gap."""
    rows = np.flatnonzero(pieces.site == GAP)
    gaps = pieces[rows]
    if not len(gaps):
        return np.zeros(len(pieces), np.int64), []
    length_ns, phase = gaps.end_ns - gaps.start_ns, phases.at((gaps.start_ns + gaps.end_ns) // 2)
    # What the job does after its last epoch says nothing of what it does between them.
    phase = np.where((phase == BETWEEN) & (gaps.end_ns > trained_ns), AFTER_EPOCHS, phase)
    alike = _group(phase, np.log2(np.maximum(length_ns, TINY_GAP_NS // 2) / TINY_GAP_NS * 4).astype(np.int64) // 2)
    own = np.zeros(len(gaps), np.int64)
    long = np.flatnonzero(length_ns >= LONG_GAP_NS)
    longest = long[np.argsort(-length_ns[long])[:MAX_LONG_GAPS]]
    own[longest] = np.arange(1, len(longest) + 1)
    _, first, classes = np.unique(_group(alike, own), return_index=True, return_inverse=True)

    samples = samples_for_gaps(stacks, CLOCK_ERROR_NS)
    gap_of = _nearest(gaps, samples.start_ns)
    depth_ns = np.minimum(samples.start_ns - gaps.start_ns[gap_of], gaps.end_ns[gap_of] - samples.start_ns)
    # A call that never returned has no row, so its samples lie deep in a gap.
    keep = ~stacks.flag("in_call", samples) | (depth_ns > CLOCK_ERROR_NS)
    samples, gap_of = samples[keep], gap_of[keep]
    order = np.argsort(classes[gap_of], kind="stable")
    bounds = np.searchsorted(classes[gap_of][order], np.arange(len(first) + 1))
    pooled: dict[tuple[str, int], Mix | None] = {}

    def pool(name: str, codes: Column, gap: int) -> Mix | None:
        key = (name, int(codes[gap]))
        if key not in pooled:
            chosen = codes[gap_of] == codes[gap]
            pooled[key] = stacks.mix(samples[chosen]) if chosen.any() else None
        return pooled[key]

    mixes: list[Mix] = []
    for number, gap in enumerate(first.tolist()):
        found = samples[order[bounds[number] : bounds[number + 1]]]
        if own[gap] and len(found):  # its first and last rows reach into the neighbouring calls
            found = replace(found, end_ns=np.minimum(found.end_ns, np.maximum(found.start_ns + 1, gaps.end_ns[gap])))
        mix = stacks.mix(found) if len(found) else pool("alike", alike, gap)
        if mix is None and length_ns[gap] < TINY_GAP_NS:
            mix = {Blame("framework", Where()): 1.0}
        if mix is None and phase[gap] != STARTUP:
            mix = pool("phase", phase, gap)
        mixes.append(mix or {UNKNOWN: 1.0})
    gap_class = np.zeros(len(pieces), np.int64)
    gap_class[rows] = classes
    return gap_class, mixes


def _trained_ns(rank: Rank) -> int:
    """Return when the last epoch ended, if Keras or the job has said so."""
    marks = [mark for mark in rank.notes(Mark) if mark.kind.startswith("epoch")]
    return marks[-1].time_ns if marks and marks[-1].kind == "epoch_end" else FOREVER


def _nearest(gaps: Pieces, time_ns: Column) -> Column:
    before = np.maximum(np.searchsorted(gaps.start_ns, time_ns, "right") - 1, 0)
    after = np.minimum(before + 1, len(gaps) - 1)
    return np.where(gaps.start_ns[after] - time_ns < time_ns - gaps.end_ns[before], after, before)
