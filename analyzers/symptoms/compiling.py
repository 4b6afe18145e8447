"""Tracing and compiling."""

from __future__ import annotations

from dataclasses import dataclass

from tfscope.analyzers.simulator import Effect
from tfscope.analyzers.symptoms.base import Symptom
from tfscope.analyzers.symptoms.python import PythonWork
from tfscope.recording.notes import Retrace, Site


@dataclass(frozen=True, kw_only=True, eq=False)
class Compiling(PythonWork):
    """A function is traced or compiled, and that is not known to happen again and again."""

    repeated: bool = False


class FirstCompile(Compiling):
    """Each function or model is traced once."""

    id = "first-compile"


class UncountedTracing(Compiling):
    """A line traces, but without the probe it is unknown how often."""

    id = "tracing"


class UnplacedCompiling(Compiling):
    """A trace shows compilation, but not of which function."""

    id = "recompilation"


@dataclass(frozen=True, kw_only=True, eq=False)
class RepeatedSetup(Symptom):
    """One function is traced, compiled or prepared again and again."""

    times: int
    site: Site
    retrace: Retrace
    """One of the occasions, with the commonest cause."""

    @property
    def argument(self) -> str:
        """Return what a sentence calls the argument that changes."""
        return f"`{self.retrace.argument}`" if self.retrace.argument else "its inputs"

    def only_once(self) -> Effect:
        """Return the effect of doing it once. That one time is outside the ledger if it was the run's warm-up."""
        warm_up = self.work.by_phase.get("warmup", {})
        if any(blame in warm_up for blame in self.seconds):
            return self.without_share(1)
        return self.less_often(max(self.times, 1))


class Retracing(RepeatedSetup):
    """A function is traced again and again."""

    id = "retracing"
    title = "Tracing again and again"


class XlaRecompilation(RepeatedSetup):
    """XLA compiles a function again and again."""

    id = "xla-recompilation"
    title = "Compiling again and again"


class NewSessions(RepeatedSetup):
    """Each new Session prepares the same graph."""

    id = "new-sessions"


class ManyGraphs(RepeatedSetup):
    """One call runs many graphs, and each is prepared anew."""

    id = "recompilation"


class GrowingGraph(Symptom):
    """A Session's graph gains ops in the loop."""

    id = "graph-grows"
