"""A copy's clock, on a made-up device that runs behind the host."""

import json

from tfscope.collectors.trial import turns as module
from tfscope.collectors.trial.turns import TRAIN, Turns


def test_a_turn_lasts_until_the_device_has_done_what_was_queued(tmp_path, monkeypatch):
    now_ns = [0]

    class Loss:
        def block_until_ready(self):
            now_ns[0] = 500

    monkeypatch.setattr(module, "monotonic_ns", lambda: now_ns[0])
    monkeypatch.setattr(module.atexit, "register", lambda _: None)
    order = json.dumps({"leave": False, "least_ns": 0, "position": 0, "steps": 2, "enough_ns": 10**9})
    (tmp_path / "orders").write_text(f"{order}\n{order}\n")
    for name in ("reports", "claim"):
        (tmp_path / name).touch()
    turns = Turns(str(tmp_path))
    turns.ready()
    for now_ns[0] in (10, 20):
        turns.outputs = {"loss": Loss()}
        turns.tick(TRAIN, 1)
    report = json.loads((tmp_path / "reports").read_text().splitlines()[-1])
    assert [tick[1] for tick in report["ticks"]] == [10, 500]
