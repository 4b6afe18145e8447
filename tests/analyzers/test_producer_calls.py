"""A producer's idle time is not given to the last line that was seen in it."""

import numpy as np
import pytest

from tfscope.analyzers.ledger.producer_calls import while_at_work
from tfscope.recording.tables import Samples

MS = 10**6
COSTLY, LAST = 0, 1


def sampled(lines_ms, calls=20):
    rows, now_ns = [], 0
    for line, length_ms in lines_ms * calls:
        rows.append((now_ns, now_ns + length_ms * MS, 1, 1, line))
        now_ns += length_ms * MS
    return Samples.from_rows(rows)


def share_of_last(samples):
    length_ns = np.bincount(samples.frame, samples.end_ns - samples.start_ns)
    return length_ns[LAST] / length_ns.sum()


@pytest.mark.parametrize(("first_ms", "last_ms"), [(75, 25), (30, 70)])
def test_the_last_line_gets_what_is_left_of_a_call(first_ms, last_ms):
    samples = sampled([(COSTLY, 5)] * (first_ms // 5) + [(LAST, last_ms + 900)])
    assert share_of_last(while_at_work(samples, 0.1)) == pytest.approx(last_ms / 100)


def test_calls_that_are_shorter_than_the_time_between_samples_are_left_as_they_were_seen():
    samples = sampled([(COSTLY, 190), (LAST, 10)])
    assert share_of_last(while_at_work(samples, 0.002)) == pytest.approx(0.05)
