"""Ties each op to the graph run that it is part of, and makes ops of what TensorFlow leaves implicit."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tfscope.collectors.xplane.vocabulary import ASYNC_DONE, ASYNC_START, EXECUTOR, GRAPH_RUN
from tfscope.recording.nesting import enclosing
from tfscope.recording.tables import Column
from tfscope.recording.trace import Events, Label, Role

# Scaffolding is numbered after the roles, so that one array says what every label is.
_EXECUTOR, _GRAPH_RUN, _ASYNC_START, _ASYNC_DONE = range(100, 104)
_SCAFFOLDING = {EXECUTOR: _EXECUTOR, GRAPH_RUN: _GRAPH_RUN, ASYNC_START: _ASYNC_START, ASYNC_DONE: _ASYNC_DONE}
_SLICE = 1 << 20  # events at a time, to bound the size of temporary arrays
MAX_CALL_DEPTH = 64  # of graph functions inside one another; deeper ones are left as runs of their own


class RunLinker:
    """Takes host threads one at a time, then settles what spans threads."""

    def __init__(self, labels: list[Label]) -> None:
        self._labels = labels
        self._kinds = np.empty(0, np.uint8)
        self._eager_ops: dict[str, int] = {}
        nothing = np.empty(0, np.int64)
        self._runs, self._callers, self._roots = [nothing], [nothing], [nothing]
        self._async_starts: list[Events] = []
        self._async_dones: list[Events] = []

    def take(self, thread: Events) -> Column:
        """Update one thread's events, which are in nesting order, and give the rows that are not scaffolding."""
        kinds = self._kinds_of(thread)
        executors, runs = (thread[np.flatnonzero(kinds == kind)] for kind in (_EXECUTOR, _GRAPH_RUN))
        ops = np.flatnonzero(kinds == Role.OP.value)
        thread.value[ops] = _values_around(executors, thread.start_ns[ops])
        self._runs.append(runs.value)
        self._callers.append(_values_around(executors, runs.start_ns))
        self._roots.append(thread.value[(kinds == Role.STAGE_FUNCTION.value) | (kinds == Role.SESSION_RUN.value)])
        self._async_starts.append(thread[np.flatnonzero(kinds == _ASYNC_START)])
        self._async_dones.append(thread[np.flatnonzero(kinds == _ASYNC_DONE)])
        self._name_eager_ops(thread, kinds)
        return np.flatnonzero(kinds < _EXECUTOR)

    def link(self, events: Events) -> None:
        """Give each op the outermost run above it, short of a tf.data stage's; 0 if that began before the trace."""
        roots = np.concatenate(self._roots)
        runs, first = np.unique(np.concatenate([roots, *self._runs]), return_index=True)
        if not len(runs):
            runs, first, roots = np.zeros(1, np.int64), np.zeros(1, np.int64), np.zeros(1, np.int64)
        callers = np.concatenate([roots, *self._callers])[first]
        outermost = np.where(callers == 0, runs, callers)
        for _ in range(MAX_CALL_DEPTH.bit_length()):
            outermost = _look_up(runs, outermost, outermost)
        for at in range(0, len(events), _SLICE):
            part = events[at : at + _SLICE]
            ops = np.flatnonzero(self._kinds_of(part) == Role.OP.value)
            part.value[ops] = _look_up(runs, outermost, part.value[ops])

    def async_ops(self) -> Events:
        """Ops that gave up their thread to wait, such as collectives, from start to completion."""
        starts, dones = Events.concat(self._async_starts), Events.concat(self._async_dones)
        _, started, done = np.intersect1d(starts.value, dones.value, return_indices=True)
        ops = replace(starts[started], end_ns=np.maximum(dones.start_ns[done], starts.start_ns[started]))
        for index in np.unique(ops.label).tolist():
            self._labels[index] = Label(Role.ASYNC_OP, self._labels[index].name, self._labels[index].kernel)
        return ops

    def _name_eager_ops(self, thread: Events, kinds: Column) -> None:
        """Recent releases give an eager op no event of its own: it is an execution in which nothing else ran."""
        rows = np.flatnonzero(kinds == Role.EXECUTE.value)
        if not len(rows):
            return
        inner = thread.start_ns[(kinds == Role.OP.value) | (kinds == _GRAPH_RUN)]
        is_alone = np.searchsorted(inner, thread.start_ns[rows]) == np.searchsorted(inner, thread.end_ns[rows])
        calls = thread[np.flatnonzero(kinds == Role.EAGER.value)]
        around = np.append(calls.label, -1)[enclosing(calls.start_ns, calls.end_ns, thread.start_ns[rows])]
        for label in np.unique(around).tolist():
            op_type = self._labels[label].type if label >= 0 else "EagerOp"  # queued by another thread
            # Making an iterator runs small graphs, and takes far longer than they do.
            chosen = rows[(around == label) & (is_alone | (op_type == "MakeIterator"))]
            if op_type != "function" and len(chosen):
                if op_type not in self._eager_ops:
                    self._eager_ops[op_type] = len(self._labels)
                    self._labels.append(Label(Role.OP, f"eager/{op_type}", op_type))
                thread.label[chosen] = self._eager_ops[op_type]

    def _kinds_of(self, events: Events) -> Column:
        fresh = [
            _SCAFFOLDING.get(label.type, label.role) if label.role is Role.OTHER else label.role
            for label in self._labels[len(self._kinds) :]
        ]
        self._kinds = np.append(self._kinds, np.array(fresh, np.uint8))
        return self._kinds[events.label]


def _values_around(containers: Events, times: Column) -> Column:
    return np.append(containers.value, 0)[enclosing(containers.start_ns, containers.end_ns, times)]


def _look_up(keys: Column, values: Column, queries: Column) -> Column:
    """The value for each query among sorted keys, or 0."""
    rows = np.minimum(np.searchsorted(keys, queries), len(keys) - 1)
    return np.where(keys[rows] == queries, values[rows], 0)
