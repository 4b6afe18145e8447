"""From a Recording to its Report."""

from __future__ import annotations

from tfscope.analyzers.options import Options
from tfscope.analyzers.rank import RankAnalysis
from tfscope.analyzers.rank_report import report_of
from tfscope.analyzers.ranks import merge, training_ranks
from tfscope.recording import Recording
from tfscope.report import Report


def analyses_of(recording: Recording, options: Options | None = None) -> list[RankAnalysis]:
    """One for each rank; there is always at least one."""
    return [RankAnalysis(rank, options or Options()) for rank in training_ranks(recording)]


def analyze(recording: Recording, options: Options | None = None) -> Report:
    return merge([report_of(analysis) for analysis in analyses_of(recording, options)], recording.warnings)
