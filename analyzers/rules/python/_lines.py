"""What the rules about one line share."""

from __future__ import annotations

from tfscope.analyzers.rules import Advice
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.python import Line


def advice_on(line: Line, *, fix: str, why: str = "") -> Advice:
    """Return advice that is placed at the line, and has all of the line's time at stake."""
    return Advice(why=why, fix=fix, effect=AtStake(line.cost_s), where=line.where)
