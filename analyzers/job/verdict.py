"""The report's first sentence."""

from __future__ import annotations

from dataclasses import replace

from tfscope.analyzers.symptoms.dispatch import EagerStep
from tfscope.analyzers.symptoms.input import IteratorCost
from tfscope.analyzers.symptoms.machine import MemoryGrowth
from tfscope.report import Verdict
from tfscope.report.findings import Category, Finding, Ledger, Where
from tfscope.report.text import counted

# The headline gives a range for a share that may be off by this much of itself.
RANGE_ERROR = 0.25
_WORDS: dict[Category, tuple[str, str]] = {
    "input": ("Input-bound", "waiting for input"),
    "host": ("Host-bound", "host code"),
    "compute": ("Compute-bound", "the model's own ops"),
    "transfer": ("Transfer-bound", "copying between host and device"),
    "communication": ("Communication-bound", "collectives and waiting for other ranks"),
    "compile": ("Compile-bound", "tracing and compiling"),
    "io": ("I/O-bound", "checkpoints, summaries and logging"),
    "framework": ("Dispatch-bound", "Keras and TensorFlow dispatch"),
    "blocked": ("Blocked", "sleeping or waiting"),
    "profiler": ("Too short to judge", "tfscope's own pauses"),
    "unattributed": ("Cause unknown", "not explained by this data"),
}
# The time to make or drop an iterator counts as input, but no step waits for data in it.
_HELD_UP = "Held up outside the steps"

# With less of the time than this, the largest category is not what the job is bound by.
DOMINANT_SHARE = 1 / 3
# A phase with no remedy leads the verdict if it is this many times as long as the training.
DWARFING_TIMES = 20
_OUTSIDE = {"startup": "before the first step", "warmup": "in warm-up", "shutdown": "after the last step"}


def verdict_of(
    ledger: Ledger,
    findings: list[Finding],
    framework: str = "TensorFlow",
    bounds: dict[Category, tuple[float, float]] | None = None,
) -> Verdict:
    """The largest category, and the first finding if that is a problem."""
    verdict = _verdict(ledger, findings)
    summary = verdict.summary.replace(_WORDS["framework"][1], f"Keras and {framework} dispatch")
    if bounds and verdict.category in bounds:
        low, high = (f"{share:.0%}" for share in bounds[verdict.category])
        summary += f" (by NVML{f', {low} to {high}' * (low != high)})"
    return replace(verdict, summary=summary)


def _verdict(ledger: Ledger, findings: list[Finding]) -> Verdict:
    wall_s = sum(ledger.values())
    findings = [finding for finding in findings if finding.id != MemoryGrowth.id]
    first = findings[0] if findings and findings[0].severity == "problem" else None
    for each in findings:
        if each.phase in _OUTSIDE and each.seconds > wall_s * (1 if each is first else DWARFING_TIMES):
            title, what = _WORDS[each.category]
            summary = f"{title}: {each.share:.0%} of the run is {each.gist or what} {_OUTSIDE[each.phase]}{_in(each)}"
            return Verdict(each.category, each.share, summary)
    if wall_s <= 0:
        return Verdict(None, None, "Nothing to judge: no training time was recorded")
    category = max(ledger, key=ledger.__getitem__)
    share, (title, what) = ledger[category] / wall_s, _WORDS[category]
    if share < DOMINANT_SHARE and category != "unattributed":
        title = "No one cost dominates"
    summary = f"{title}: {share:.0%} of the time is {what}"
    if first and first.gist and first.share >= 0.8 * share and first.phase not in _OUTSIDE:
        is_spread = share < DOMINANT_SHARE  # over several categories
        if category == "input" and first.category == "framework":  # Keras builds a dataset for each call
            title = _WORDS["framework"][0]
        elif first.id == IteratorCost.id:
            title = _HELD_UP
        elif first.share >= DOMINANT_SHARE and category != "unattributed" and (is_spread or category == "compute"):
            title = _WORDS[first.category][0]
        elif category == "unattributed" != first.category:  # the finding takes in time that the ledger could not split
            title = f"Probably {_WORDS[first.category][0].lower().replace('i/o', 'I/O')}"
        # The total is known better than its split among the lines.
        alike = _alike(findings)
        in_all = f"{first.share + sum(each.share for each in alike):.0%}" if alike else _share_of(first)
        summary = f"{title}: {in_all} of the time is {first.gist}{_in(first)}"
        return Verdict(category, share, summary + (f" and {counted(len(alike), 'other place')}" if alike else ""))
    if first and first.share and (first.gist or first.category != category or first.phase in _OUTSIDE):
        whole = f" of the run, {_OUTSIDE[first.phase]}," if first.phase in _OUTSIDE else ""
        gist = first.gist or _WORDS[first.category][1]
        # A wait's share is of all the stages, and the one that is named has only the largest part.
        place = _in(first)
        if first.where.stage and not first.gist:
            place = _in(replace(first, where=replace(first.where, op=None))).replace(", ", ", above all ", 1)
        elif not first.gist and not first.is_spread:  # the share is of that place, and not of the whole category
            place = place.removeprefix(",")
        return Verdict(category, share, f"{summary}; {_share_of(first)}{whole} is {gist}{place}")
    named = (f for f in findings if f.category == category and f.phase not in _OUTSIDE)
    top = first or max(named, key=lambda finding: finding.seconds, default=None)
    if top and top.id == IteratorCost.id and top.gist and top.seconds >= 0.8 * ledger[category]:
        summary = f"{_HELD_UP}: {top.share:.0%} of the time is {top.gist}{_in(top)}"
        return Verdict(category, share, summary)
    if top is not None and str(top.where) and (first or category not in ("compute", "framework")):
        library = {"python": "plain Python"}.get(top.where.library or "", top.where.library)
        # The share is of all the finding's time, of which a stage's op has only a part.
        stage_op = top.where.op if top.where.stage else None
        where = replace(top.where, op=None) if stage_op else top.where
        if top.seconds < 0.8 * ledger[category]:
            summary += f", {_share_of(_with_others_there(top, findings, ledger[category]))} {_placed(where)}"
        elif category == "host" and library:
            summary = f"{title}: {_share_of(top)} of the time is {library} in {top.where}"
        else:
            summary += " " + _placed(where, "from" if category == "input" else "in")
        if stage_op:
            summary += f", whose costliest op is {stage_op}"
    return Verdict(category, share, summary)


def _with_others_there(top: Finding, findings: list[Finding], category_s: float) -> Finding:
    """One line may both start and drop an iterator, and a share that is given for the line covers both."""
    place = "input", top.where.file, top.where.line, None
    there = [each for each in findings if (each.category, each.where.file, each.where.line, each.where.stage) == place]
    there = [each for each in there if each.phase not in _OUTSIDE]
    seconds = sum(each.seconds for each in there)
    if top.where.file is None or top not in there or seconds > category_s:
        return top
    return replace(top, share=sum(each.share for each in there), seconds=seconds)


def _share_of(finding: Finding) -> str:
    if finding.error_s is None or finding.error_s < RANGE_ERROR * finding.seconds:
        return f"{finding.share:.0%}"
    error = finding.share * finding.error_s / finding.seconds
    return f"{finding.share - error:.0%} to {min(finding.share + error, 1):.0%}"


def _alike(findings: list[Finding]) -> list[Finding]:
    """Return the problems that have the first finding's cause, on other lines."""
    first, *rest = findings
    alike = (each for each in rest if (each.id, each.gist, each.severity) == (first.id, first.gist, "problem"))
    return [each for each in alike if each.phase not in _OUTSIDE]


def _in(finding: Finding) -> str:
    where = replace(finding.where, op=None, stage=None) if finding.where.file else finding.where
    word = "in"
    if finding.id == EagerStep.id and (finding.is_spread or where.function == "<module>"):
        word = "around"  # it is placed at its gradient, which need not be its costliest line
    elif finding.is_spread:
        word = "partly in"
    return f", {_placed(where, word)}" if str(where) else ""


def _placed(where: Where, word: str = "in") -> str:
    """A rank alone brings its own preposition."""
    return f"{word} {where}" if str(replace(where, rank=None)) else str(where)
