"""When the probe tells of an iterator that was dropped."""

from time import monotonic_ns
from types import SimpleNamespace

from tfscope.collectors.probe.drops import UNDER_WAY_NS, Drops
from tfscope.collectors.probe.outbox import now_ns


def test_a_drop_that_is_still_waiting_is_sent_once_and_before_the_next_call():
    sent = []
    drops = Drops(SimpleNamespace(send=sent.append))
    drops.seen.append((("train.py", 7), monotonic_ns() - 2 * UNDER_WAY_NS))
    drops.seen.append((("train.py", 8), monotonic_ns() + 100 * UNDER_WAY_NS))
    drops.send_those_under_way()
    drops.send_those_under_way()
    assert [each.line for each in sent] == [7]
    drops.send(now_ns() + 200 * UNDER_WAY_NS)
    assert [each.line for each in sent] == [7, 8]
