"""A recording that is cut short or damaged says so, and one bad record costs no other."""

import json
import random
import shutil
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

from tests.screens import FROZEN
from tfscope.analyzers.job.analysis import analyze
from tfscope.collectors.mailbox import Mailbox
from tfscope.collectors.mailbox.deliveries import decode
from tfscope.collectors.probe import outbox
from tfscope.live.continuation import ContinuingWriter
from tfscope.recording.losses import Gap
from tfscope.recording.notes import Ended, Mark, Process, Runtime
from tfscope.recording.tables import Counters, Steps
from tfscope.storage import manifest, store
from tfscope.storage.load import load

S = 10**9
MARKED = """
import glob, os, shutil, sys, time, tfscope
def train(steps):
    for _ in range(steps):
        with tfscope.step(batch_size=8):
            time.sleep(0.002)
train(50)
while not glob.glob("disk/r/processes/*/steps-*"):
    time.sleep(0.1)
exec(sys.argv[1])
train(100)
print("trained")
"""


def marked(directory, statement, prefix=()):
    (directory / "tmp").mkdir(exist_ok=True)
    command = [*prefix, sys.executable, "-m", "tfscope", "run", "-q", "-o", "disk/r", "--"]
    command = ["env", f"TMPDIR={directory}/tmp", *command, sys.executable, "-c", MARKED, statement]
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "trained\n"), done.stderr
    return done.stderr


def test_bad_records_and_absurd_marks_cost_no_step(tmp_path):
    sent = "box = sys.modules['_tfscope_probe'].current.outbox; box.note('Window'); box.note('Site', id=object())"
    assert not marked(tmp_path, sent + "; box.steps.append((0,) * 7); tfscope.epoch(2**70); tfscope.step(2**70)")
    report = analyze(load([tmp_path / "disk/r"]))
    assert (report.steps.count, report.throughput.batch_size) == (151, 8)
    assert "Malformed records from the job were left out (Site, Window, steps)." in report.warnings


def test_a_deleted_output_is_not_made_again_and_run_says_so(tmp_path):
    assert "disk/r was deleted" in marked(tmp_path, "shutil.rmtree('disk', ignore_errors=True); time.sleep(3)")
    assert not (tmp_path / "disk").exists()


def test_after_the_temporary_directory_is_swept_the_rest_is_said_to_be_missing(tmp_path):
    assert "was deleted" in marked(tmp_path, "shutil.rmtree('tmp', ignore_errors=True); time.sleep(3)")
    report = analyze(load([tmp_path / "disk/r"]))
    assert "temporary directory was deleted" in report.warnings[0]
    assert report.phases["shutdown"].wall_s == 0


@pytest.mark.parametrize("full", ["disk", "tmp"])
def test_a_disk_that_fills_is_reported_at_once(tmp_path, full):
    (tmp_path / full).mkdir()
    script = f'mount -t tmpfs -o size=2m none {full} && "$@" && cp -a disk/r copy'
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("a small private disk needs a mount namespace")
    fill = f"os.system('for _ in 1 2 3 4 5; do cat /dev/zero >> {full}/filler 2>&-; sleep 0.5; done')"
    assert "incomplete" in marked(tmp_path, fill, prefix=["unshare", "-rm", "sh", "-c", script, "sh"])
    assert "incomplete" in analyze(load([tmp_path / "copy"])).warnings[0]


def test_the_probe_keeps_its_records_until_there_is_room_and_says_what_overflowed(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_ROWS", 10)
    mailbox, now = Mailbox(tmp_path), time.time_ns()
    box = outbox.Outbox(str(mailbox.path))
    box.is_open = True  # but with no directory to write in
    for start_ns in range(now, now + 30):
        box.calls.append((start_ns, start_ns, 0, 0))
        box.flush()
    box.open()
    box.flush()
    delivery = mailbox.read(mailbox.pids()[0])
    mailbox.close()
    assert (delivery.calls.start_ns - now).tolist() == [0, *range(20, 30)]
    assert [(gap.end_ns - now, gap.cause) for gap in delivery.notes] == [(20, "mailbox_full")]


@pytest.mark.parametrize(
    "bad", [["Mark", {"time_ns": 5, "kind": "exit"}], ["Ended", {}], ["AutoGraphMap", {"lines": [["f"]]}], 7, [[], []]]
)
def test_a_malformed_note_is_left_out_by_itself(bad):
    now = time.time_ns()
    rows = {"steps": [[now, now, 0, 1, 0, 1, 2**70], [now, now, 0, 1, 1, 1, 4], [now], [now, now, 0, 2**40, 2, 1, 4]]}
    delivery = decode(["\n".join(map(json.dumps, [rows, bad, ["Mark", {"time_ns": now, "kind": "exit"}]])).encode()])
    assert (delivery.notes, delivery.steps.index.tolist(), len(delivery.rejected)) == ([Mark(now, "exit")], [1], 2)


def steps(first, count):
    starts = (first + np.arange(count)) * S
    return Steps.of(start_ns=starts, end_ns=starts + S, index=first + np.arange(count))


@pytest.fixture
def writer(tmp_path):
    manifest.create(tmp_path / "r", ["job"])
    made = store.Writer(tmp_path / "r", "host-1")
    made.note(Process(host=socket.gethostname(), mode="attach"), Runtime())
    for first in (0, 20):
        made.append(steps(first, 10))
        made.append(Counters.of(time_ns=[first], name=["cpu.process_s"], value=[0.5]))
    return made


def everything(path):
    recording = store.read(path)
    [rank] = recording.ranks
    tables = [[column.tolist() for column in table.columns().values()] for table in (rank.steps, rank.counters)]
    return (tables, rank.raw_notes), recording.warnings


@pytest.mark.parametrize("sealed", [True, False])
def test_no_changed_bit_changes_what_is_read_in_silence(writer, sealed, monkeypatch):
    if not sealed:
        monkeypatch.setattr(store.Segment, "seal", lambda _: None)
    writer.end(Ended(30 * S, True))
    (clean, warnings), chance = everything(writer.recording), random.Random(0)
    assert not warnings
    for segment in sorted(writer.directory.iterdir()):
        sound = segment.read_bytes()
        for _ in range(150):
            data = bytearray(sound)
            data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
            segment.write_bytes(data)
            found, warnings = everything(writer.recording)
            assert found == clean or any(f"{segment} is damaged" in warning for warning in warnings)
        segment.write_bytes(sound)


def test_a_segment_that_has_gone_is_noticed(writer):
    writer.end(Ended(30 * S, True))
    [segment] = writer.directory.glob("steps-*")
    segment.unlink()
    assert [str(segment) in warning for warning in store.read(writer.recording).warnings] == [True]


def test_a_recorder_that_has_just_died_is_not_taken_for_a_live_one(writer):
    assert store.read(writer.recording).live
    writer.close()
    assert "is incomplete" in store.read(writer.recording).warnings[0]


def test_time_whose_records_were_lost_is_in_the_warnings_and_not_in_the_ledger(writer):
    writer.note(Gap(10 * S, 20 * S, "write_failed"), Gap(12 * S, 18 * S, "write_failed"))
    writer.end(Ended(30 * S, False))
    report = analyze(store.read(writer.recording))
    assert (report.wall_s, report.steps.median_ms) == (20, 1000)
    assert report.warnings[0].startswith("The recording is incomplete: the records of 10.0 s could not be written")


def test_a_recorder_that_carries_on_later_notes_the_time_between(writer):
    writer.end(Ended(30 * S, False))
    later = ContinuingWriter(writer.recording, "host-1")
    later.note(Process(start_ns=90 * S))
    later.end(Ended(100 * S, False))
    assert store.read_notes(writer.recording, Gap) == [Gap(30 * S, 90 * S, "unwatched")]


def test_a_malformed_note_that_an_earlier_release_stored_costs_nothing_else(tmp_path):
    shutil.copytree(FROZEN, tmp_path / "r")
    writer = store.Writer(tmp_path / "r", "node1-16411", resume=True)
    writer.raw_notes([("Site", '{"id": "x"}')])
    writer.close()
    report = analyze(load([tmp_path / "r"]))
    assert (report.steps.count, "Malformed records from the job were left out (Site)." in report.warnings) == (
        320,
        True,
    )
