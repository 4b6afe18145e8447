"""What the growing memory is. Each suspect says how much of the growth it accounts for."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tfscope.analyzers.memory.evidence import Evidence
from tfscope.analyzers.memory.growth import Growth, rate_of
from tfscope.recording.health_notes import Kept
from tfscope.recording.notes import DatasetStage, Pipeline
from tfscope.report.findings import Where
from tfscope.report.health import MemoryCause, MemoryHolder
from tfscope.report.text import counted, size

# A suspect that was measured has to account for this share of the growth.
ENOUGH = 0.35
FEWEST_MODELS, FEWEST_GRAPHS = 3, 5
# A pace takes this many models to show, and has ended once the next is this many times as late as usual.
FEWEST_PILED_MODELS, LATE_MODEL = 6, 4
BUFFERS, GRAPHS = "tf.data caches and buffers", "traced graphs"
_ADDS = re.compile(r"\.(append|extend|add|put)\(|concat\w*\(|[hv]stack\(")


@dataclass(frozen=True)
class Suspect:
    cause: MemoryCause
    more_bytes: float | None = None
    """How much further it can grow, if it has a bound."""
    part: str | None = None
    """The part that the growth goes to, where nothing measures it directly."""
    one_pass: bool = False
    since_counted: float = 0.0
    """What a collection has gained since the last census, at its rate."""
    is_guess: bool = False
    """Whether nothing was seen to hold the memory, so that its growth may have an innocent cause."""


def suspect_of(evidence: Evidence, growth: Growth) -> Suspect:
    """What was measured comes before what merely goes with the growth."""
    for find in (_collections, _workers, _models, _caches, _graphs, _allocator, _reserved, _opaque_collections):
        if found := next(find(evidence, growth), None):
            return found
    return Suspect(_unknown(evidence), is_guess=True)


def _grown(evidence: Evidence, growth: Growth) -> list[tuple[float, Kept, Kept]]:
    """Each collection that grew, with its bytes a second, as it was first and last seen."""
    seen: dict[str, list[tuple[int, Kept]]] = {}
    censuses = [each for each in evidence.censuses if each.kept is not None]
    most = evidence.used[1].max() + evidence.counted("device_bytes")[1].max(initial=0)
    recent = [each for each in censuses if each.time_ns >= growth.since_ns]
    for census in recent if len(recent) > 1 else censuses[-2:]:
        for kept in census.kept or ():
            if kept.bytes < 1.5 * most:  # or its sample misled
                seen.setdefault(kept.name, []).append((census.time_ns, kept))
    found = []
    for (first_ns, first), *_, (last_ns, last) in (each for each in seen.values() if len(each) > 1):
        if last_ns == censuses[-1].time_ns and (last.items > first.items or last.bytes > first.bytes):
            found.append(((last.bytes - first.bytes) / (last_ns - first_ns) * 1e9, first, last))
    return sorted(found, key=lambda each: -each[0])


def _keeps(evidence: Evidence, kept: Kept, evidence_text: str) -> Suspect:
    more = kept.bytes * (kept.most_items / kept.items - 1) if kept.most_items and kept.items else None
    kind: MemoryHolder = "collection"
    if kept.kind == "figures":
        kind = "figures"
    elif kept.most_items:
        kind = "bounded_collection"
        evidence_text += f" It holds up to {kept.most_items:,}."
    return Suspect(MemoryCause(evidence.where(kept.file, kept.line), evidence_text, kind=kind), more)


def _collections(evidence: Evidence, growth: Growth) -> Iterator[Suspect]:
    grown = _grown(evidence, growth)
    largest = [each for each in grown if each[0] >= 0.8 * grown[0][0]]
    if sum(each[0] for each in grown[:4]) >= ENOUGH * growth.per_s:
        # A list in a dict grows as fast as the dict does, and is the more exact.
        per_s, first, last = max(largest, key=lambda each: (each[2].items > each[1].items, each[2].line is not None))
        items = f", in {counted(last.items, 'item')}" * bool(last.items)
        text = (
            f"`{last.name}` grew from about {size(first.bytes)} to {size(last.bytes)}{items}, when it was last counted."
        )
        counted_ns = max(each.time_ns for each in evidence.censuses if each.kept is not None)
        yield replace(_keeps(evidence, last, text), since_counted=per_s * max(evidence.end_ns - counted_ns, 0) / 1e9)


def _opaque_collections(evidence: Evidence, growth: Growth) -> Iterator[Suspect]:
    opaque = [(first, last) for _, first, last in _grown(evidence, growth) if last.opaque and last.line]
    if len(opaque) == 1:
        first, last = opaque[0]
        text = (
            f"The likeliest cause is `{last.name}`, which grew from {first.items:,} to {counted(last.items, 'item')} "
            "whose size cannot be measured from Python."
        )
        if last.kind == "tape":
            text = f"The likeliest cause is `{last.name}`, a persistent tape that is reused."
            yield Suspect(MemoryCause(evidence.where(last.file, last.line), text, kind="tape"))
        yield replace(_keeps(evidence, last, text), is_guess=True)


def _workers(evidence: Evidence, growth: Growth) -> Iterator[Suspect]:
    if (per_s := rate_of(evidence.series("memory.workers_bytes"), growth.since_ns)) >= growth.per_s / 2:
        text = f"It is the worker processes that grow, by {size(per_s)} a second."
        yield Suspect(MemoryCause(Where(), text, kind="workers"))


def models_pile_up(evidence: Evidence) -> bool:
    """Whether new models were still coming at their usual pace at the end, and all the earlier ones were alive."""
    began_ns = sorted({fit.model: fit.time_ns for fit in reversed(evidence.fits)}.values())
    counted_ns, alive = evidence.counted("models")
    if len(began_ns) < FEWEST_PILED_MODELS or not len(alive):
        return False
    is_on_pace = evidence.end_ns - began_ns[-1] <= LATE_MODEL * np.median(np.diff(began_ns))
    made_by_then = np.searchsorted(began_ns, counted_ns[-1], "right")
    return bool(is_on_pace and alive[-1] >= max(made_by_then - 1, FEWEST_PILED_MODELS))


def _models(evidence: Evidence, growth: Growth) -> Iterator[Suspect]:
    fits = [fit for fit in evidence.fits if fit.time_ns >= growth.since_ns]
    if (made := len({fit.model for fit in fits})) < FEWEST_MODELS:
        return
    where, alive = (
        evidence.where(*Counter((fit.file, fit.line) for fit in fits).most_common(1)[0][0]),
        evidence.counted("models")[1],
    )
    if len(alive) and alive[-1] >= max(FEWEST_MODELS, made / 2):
        text = f"A new model is trained here each time, and {alive[-1]:.0f} are still alive with their graphs."
        yield Suspect(MemoryCause(where, text, kind="live_models"), part=GRAPHS)
    else:
        text = f"{made} models were trained here in turn, and TensorFlow keeps some of each one's graphs."
        yield Suspect(MemoryCause(where, text, kind="graphs_of_models"), part=GRAPHS)


def held_by(pipeline: Pipeline, at: int) -> int | None:
    """The bytes in a full cache or buffer, where the elements' size is known."""
    stage: DatasetStage = pipeline.stages[at]
    each = stage.element_bytes
    if each is None and stage.row_bytes:
        batch = next((other.size for other in pipeline.stages[at:] if other.kind.endswith("Batch")), None)
        each = batch and batch * stage.row_bytes
    if stage.kind == "Cache":
        count = stage.cardinality
    else:
        count = min(stage.size, stage.cardinality or stage.size) if stage.kind == "Shuffle" and stage.size else None
    return each * count if each and count and count > 0 else None


def _taken_each_step(pipeline: Pipeline, stage: DatasetStage) -> int:
    taken = stage.element_bytes or 0
    while stage.parent is not None:
        stage = pipeline.stages[stage.parent]
        taken *= (stage.size or 1) if stage.kind.endswith("Batch") else 1
    return taken


def _caches(evidence: Evidence, growth: Growth) -> Iterator[Suspect]:
    caches = [
        (held_by(pipeline, at), stage, _taken_each_step(pipeline, stage) * evidence.steps_per_s)
        for pipeline in evidence.pipelines
        for at, stage in enumerate(pipeline.stages)
        if stage.kind == "Cache"
    ]
    for whole, stage, per_s in sorted(caches, key=lambda each: -(each[0] or 0)):
        source = evidence.lines.get((stage.file or "", stage.line or 0))
        if source and re.search(r"\.cache\([^)]", source.text):
            continue
        if whole is None and 0.6 < per_s / growth.per_s < 1.6:
            text = "This `cache()` is still in its first pass: memory grows as fast as training reads elements from it."
        elif whole is None and len(evidence.epoch_starts) <= 1:
            text = "The likeliest cause is this `cache()`, which is in its first pass. Its full size is unknown."
        elif whole is not None and whole >= (ENOUGH if len(evidence.epoch_starts) <= 1 else 1) * growth.bytes:
            text = f"This `cache()` keeps every element in memory, and a whole pass needs {size(whole)}."
        else:
            continue
        cause = MemoryCause(evidence.where(stage.file, stage.line, "Cache"), text, kind="cache")
        yield Suspect(cause, None if whole is None else max(whole - growth.bytes, 0), BUFFERS, one_pass=True)


def _graphs(evidence: Evidence, growth: Growth) -> Iterator[Suspect]:
    middle_ns = (growth.since_ns + evidence.end_ns) // 2
    if sizes := [each for each in evidence.graph_sizes[-1:] if each.runs >= FEWEST_GRAPHS]:
        text = f"New ops are added to the graph in the loop; it has {sizes[0].ops:,}."
        yield Suspect(
            MemoryCause(evidence.where(sizes[0].file, sizes[0].line), text, kind="growing_graph"), part=GRAPHS
        )
    sites = [evidence.sites.get(each.site) for each in evidence.retraces if each.time_ns >= middle_ns]
    for (file, line), count in Counter((site.file, site.line) for site in sites if site).most_common(1):
        if count >= FEWEST_GRAPHS:
            text = f"A function called here is traced again and again ({count:,} times lately), and each graph is kept."
            yield Suspect(MemoryCause(evidence.where(file, line), text, kind="retracing"), part=GRAPHS)


def _allocator(evidence: Evidence, growth: Growth) -> Iterator[Suspect]:
    freed, in_use = (rate_of(evidence.counted(name), growth.since_ns) for name in ("freed_bytes", "allocated_bytes"))
    if freed >= growth.per_s / 2 and in_use < ENOUGH * growth.per_s:
        text = "The job has freed this memory, but malloc cannot reuse it or give it back."
        yield Suspect(MemoryCause(Where(library="malloc"), text, kind="allocator"), is_guess=True)


def _reserved(evidence: Evidence, growth: Growth) -> Iterator[Suspect]:
    reserved = evidence.series("memory.reserved_bytes")
    if len(reserved[0]) and np.ptp(reserved[1][reserved[0] >= growth.since_ns][1:]) < growth.bytes / 5:
        text = "No more memory is being asked for: arrays that were made earlier are being written for the first time."
        yield Suspect(
            MemoryCause(Where(), text, kind="reserved_arrays"), max(reserved[1][-1] - evidence.used[1][-1], 0)
        )


def _unknown(evidence: Evidence) -> MemoryCause:
    if any(each.kept is not None for each in evidence.censuses):
        text = "No collection that your code can reach, cache or traced graph accounts for it."
        fix = (
            "A library, or a variable on another thread, holds it. `memray run --native` shows which call allocates it."
        )
        return MemoryCause(Where(), text, fix)
    adding = [Where(each.file, each.line).place for each in evidence.lines.values() if _ADDS.search(each.text)]
    text = (
        "It was too brief to look into." if evidence.censuses else "What holds it cannot be seen from outside the job."
    )
    text += f" Its stacks show these lines adding to a collection: {', '.join(map(str, adding[:4]))}." * bool(adding)
    fix = (
        "Record more steps."
        if evidence.censuses
        else "`tfscope attach` or `tfscope run` looks inside, and names the line."
    )
    return MemoryCause(Where(), text, fix)
