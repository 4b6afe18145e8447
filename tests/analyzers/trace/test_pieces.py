"""The interval algebra, against the same sums done one instant at a time."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tfscope.analyzers.trace.pieces import Pieces
from tfscope.recording.nesting import enclosing, nesting_order, parents
from tfscope.recording.trace import Events

intervals = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 12)).map(lambda p: (p[0], sum(p))), max_size=10)
seeded = settings(max_examples=150, derandomize=True, deadline=None)


def first_come(spans, base):
    events = Events.of(start_ns=[start for start, _ in spans], end_ns=[end for _, end in spans])
    return Pieces.first_come(events, np.arange(len(spans)), base + np.arange(len(spans)))


def instants(pieces):
    assert (pieces.start_ns[1:] >= pieces.end_ns[:-1]).all() and (pieces.lengths_ns > 0).all()
    rows = zip(pieces.start_ns, pieces.end_ns, pieces.value, strict=True)
    return {instant: value for start, end, value in rows for instant in range(start, end)}


@seeded
@given(intervals, intervals, intervals)
def test_sets_of_time_combine_as_sets_of_instants_do(first, second, third):
    a, b, c = first_come(first, 0), first_come(second, 100), first_come(third, 200)
    latest_first = sorted(enumerate(first), key=lambda item: (item[1][0], item[0]), reverse=True)
    assert instants(a) == {instant: index for index, span in latest_first for instant in range(*span)}
    assert instants(a.within(b)) == {t: value for t, value in instants(a).items() if t in instants(b)}
    assert instants(a.without(b)) == {t: value for t, value in instants(a).items() if t not in instants(b)}
    assert instants(Pieces.layered([a, b, c])) == instants(c) | instants(b) | instants(a)
    assert instants(a.cut(b.start_ns)) == instants(a)


@seeded
@given(intervals)
def test_the_enclosing_interval_is_the_last_begun_that_is_still_open(spans):
    starts, ends = np.array(spans, np.int64).reshape(-1, 2).T
    order = nesting_order(starts, ends)
    starts, ends = starts[order], ends[order]
    assert list(zip(starts, ends, strict=True)) == sorted(spans, key=lambda span: (span[0], -span[1]))

    def last_open(time, before):
        return max((i for i in range(before) if starts[i] <= time < ends[i]), default=-1)

    assert parents(starts, ends).tolist() == [last_open(start, index) for index, start in enumerate(starts)]
    assert enclosing(starts, ends, np.arange(45)).tolist() == [last_open(time, len(spans)) for time in range(45)]


@seeded
@given(intervals)
def test_overlapping_events_share_their_time_equally(spans):
    events = Events.of(start_ns=[100 * start for start, _ in spans], end_ns=[100 * end for _, end in spans])
    rows = np.arange(len(spans))
    shared = Pieces.shared(events, rows, rows)
    assert instants(shared).keys() == instants(Pieces.during(events, rows)).keys()
    running = [sum(start <= instant < end for start, end in spans) for instant in range(45)]
    expected_ns = [sum(100 / running[instant] for instant in range(*span)) for span in spans]
    assert np.allclose(shared.seconds_by_value(len(spans)) * 1e9, expected_ns, atol=1.5)
