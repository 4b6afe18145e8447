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


def test_only_a_drop_of_kerass_own_is_known_to_be_over_at_the_epochs_end():
    sent = []
    drops = Drops(SimpleNamespace(send=sent.append))
    for file in ("/env/lib/python3.11/site-packages/keras/src/trainer.py", "/home/user/train.py"):
        drops.seen.append(((file, 7), monotonic_ns()))
    drops.send(until_ns := now_ns() + UNDER_WAY_NS, in_keras=True)
    assert [each.end_ns for each in sent] == [until_ns, None]
