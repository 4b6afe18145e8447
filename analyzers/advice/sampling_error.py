"""Say how far off a finding's time may be, where samples of the stack have divided it among lines."""

from __future__ import annotations

from tfscope.analyzers.symptoms.base import Symptom
from tfscope.report.findings import Where
from tfscope.report.text import duration

# An error that is under this share of a finding's time is not mentioned.
NOTABLE_ERROR = 0.15
_SAMPLED = ("host", "io", "blocked", "framework")


def error_sentence(error_s: float | None) -> str:
    return f"That time is from samples of the stack, and may be off by {duration(error_s)}." if error_s else ""


def sampling_error_s(symptom: Symptom) -> float | None:
    """Return None if the error is small.

    The probe gives the total of the time between its calls, so only a line's share of that is in doubt. Chance is
    allowed for 19 times in 20. Reads of a stack also fail in code that makes many short calls, and the other lines get
    their time. They fail mostly in Python, so a line may gain up to twice the share of all reads that failed.
    """
    work = symptom.work
    seconds = {blame: each for blame, each in symptom.seconds.items() if blame.category in _SAMPLED}
    lines = {Where(blame.where.file, blame.where.line) for blame in seconds if blame.where.file and not blame.where.op}
    lines_s = sum(work.sampled_s.get(line, 0.0) for line in lines)
    if not lines_s:
        return None
    own_s = min(lines_s, sum(seconds.values()))
    share = lines_s / sum(work.sampled_s.values())
    own_variance = sum(work.variances.get(line, 0.0) for line in lines)
    other_variance = max(sum(work.variances.values()) - own_variance, 0.0)
    chance_s = 2 * (own_variance * (1 - share) ** 2 + other_variance * share**2) ** 0.5 * own_s / lines_s
    failed = work.readings("stacks.failed_share", in_ledger=True).value
    moved_s = 2 * float(failed.mean()) * own_s * min(2 * (1 - share), 1.0) if len(failed) else 0.0
    error_s = float(min(moved_s + chance_s, own_s))
    return error_s if error_s >= NOTABLE_ERROR * symptom.cost_s else None
