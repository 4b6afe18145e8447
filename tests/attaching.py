"""Attach until a recording holds enough, however long a busy machine takes over that."""

import json
import subprocess
import sys

from tests.processes import eventually, started
from tfscope.recording.live_notes import Position, Probed
from tfscope.storage import store


def attach_until(has_enough, pid, output, *options):
    """Attach for as long as this machine needs to record a rank that `has_enough`, and return the report."""

    def is_done():
        return (output / "processes").exists() and any(map(has_enough, store.read(output).ranks))

    command = [sys.executable, "-m", "tfscope", "attach", pid, "-o", output, "--json", *options]
    with started(*command, stderr=subprocess.DEVNULL) as attached:
        eventually(is_done, every_s=0.3)
        attached.terminate()
        printed = attached.communicate()[0]
    assert attached.returncode == 0
    return json.loads(printed)


def sampled_s(rank):
    return (rank.samples.end_ns.max() - rank.samples.start_ns.min()) / 1e9 if len(rank.samples) else 0


def has_read_steps(rank):
    return len({(each.epoch, each.step) for each in rank.notes(Position)}) >= 4 and sampled_s(rank) > 2


def has_probed_steps(rank):
    return bool(rank.notes(Probed)) and len(rank.steps) >= 30 and sampled_s(rank) > 3
