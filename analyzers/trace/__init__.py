"""What profiler traces say about a job."""

from tfscope.analyzers.trace.origins import locate
from tfscope.analyzers.trace.stages import Refill
from tfscope.analyzers.trace.summary import Totals, TraceSummary, combine, summarise

__all__ = ["Refill", "Totals", "TraceSummary", "combine", "locate", "summarise"]
