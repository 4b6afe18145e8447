"""The terminal UI, as the real program on a pseudo-terminal: first paint, keys on a million steps, and CPU when live.

python -m benchmarks.tui [--quick]
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.attach import seeded_job
from tests.built import FILE, PID, THREAD, TRAIN, steady
from tests.terminal import on_terminal
from tfscope.recording.notes import Ended
from tfscope.recording.tables import Calls, Samples, Steps
from tfscope.storage import manifest, store

SIZE = (160, 50)
FIRST_PAINT_S, KEY_S, LIVE_SHARE = 1.0, 0.05, 0.05
# A screen is finished once nothing more has been written for this long.
QUIET_S = 0.25
DOWN, RIGHT, END, HOME, TAB = "\x1b[B", "\x1b[C", "\x1b[F", "\x1b[H", "\t"
# Each view's key, then keys to press in it.
TOUR = {
    "overview": ["1", END, HOME],
    "epochs": ["2", DOWN, END, HOME],
    "host": ["3", DOWN, HOME, TAB, TAB],
    "timeline": ["6", "n", "+", RIGHT, "-"],
    "devices": ["7"],
}


def write_long_run(path, steps, per_epoch=1000):
    """A job that spends 3 ms of each step in numpy, with ten stack samples a second."""
    seed = steady(1).recording().ranks[0]
    index, noise = np.arange(steps), np.random.default_rng(0).lognormal(0, 0.1, steps)
    starts = seed.process.start_ns + np.cumsum(4e6 * noise).astype(np.int64)
    ends, edges = starts + 10**6, np.arange(starts[0], starts[-1], 10**8)
    frames = seed.samples.frame[np.minimum(np.arange(len(edges) - 1) % 4, 1)]
    manifest.create(path, ["python", FILE])
    with contextlib.closing(store.Writer(path, "node-7")) as writer:
        writer.raw_notes([(kind, each.decode()) for kind, notes in seed.raw_notes.items() for each in notes])
        writer.append(seed.frames)
        writer.append(Steps.of(start_ns=starts, end_ns=ends, epoch=index // per_epoch + 1, index=index % per_epoch))
        writer.append(Calls.of(start_ns=starts, end_ns=ends, site=np.full(steps, TRAIN)))
        who = {"pid": np.full(len(frames), PID), "thread": np.full(len(frames), THREAD)}
        writer.append(Samples.of(start_ns=edges[:-1], end_ns=edges[1:], frame=frames, **who))
        writer.note(Ended(int(ends[-1]), True, 0))


def answer_s(terminal, key):
    """From the key to the last byte of what it draws. None if it changed nothing."""
    terminal.press(key)
    began, last = time.monotonic(), None
    while terminal.read(QUIET_S):
        last = time.monotonic() - began
    return last


def saved(path, rounds):
    """Seconds to the first paint, to the verdict and to one epoch's verdict; and each view's keys."""
    began = time.monotonic()
    with on_terminal("view", path, size=SIZE) as terminal:
        terminal.expect("Overview")
        paint_s = time.monotonic() - began
        terminal.expect("Host-bound")
        verdict_s = time.monotonic() - began
        while terminal.read(2 * QUIET_S):
            pass
        keys = {name: [] for name in TOUR}
        for name, pressed in [*TOUR.items()] * rounds:
            keys[name] += filter(None, (answer_s(terminal, key) for key in pressed))
        answer_s(terminal, "1")
        began = time.monotonic()
        terminal.press("]")
        terminal.expect("in 1 epoch")
        return paint_s, verdict_s, time.monotonic() - began, keys


def live_shares(directory, seconds, settle_s):
    """Of one core: `tfscope attach` with the UI, and with none. Neither counts py-spy, which has its own budget."""
    shares = []
    with seeded_job(stderr=subprocess.DEVNULL) as job:
        job.stdout.readline()
        for options in ((), ("--duration", 3600)):
            with on_terminal("attach", job.pid, *options, size=SIZE, cwd=directory) as terminal:
                terminal.expect("Recording" if options else "a step")
                process, marks = psutil.Process(terminal.process.pid), []
                for wait_s in (settle_s, seconds):
                    deadline = time.monotonic() + wait_s
                    while time.monotonic() < deadline:
                        terminal.read(0.2)
                    marks.append((sum(process.cpu_times()[:2]), time.monotonic()))
                shares.append((marks[1][0] - marks[0][0]) / (marks[1][1] - marks[0][1]))
                terminal.press("\x03")
                terminal.status()
    return shares


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    with tempfile.TemporaryDirectory() as directory:
        write_long_run(Path(directory, "long"), 10**6)
        runs = [saved(Path(directory, "long"), rounds=2) for _ in range(1 if quick else 5)]
        shown, unseen = live_shares(directory, *((20, 15) if quick else (90, 30)))
    paint_s, verdict_s, epoch_s = (statistics.median(run[at] for run in runs) for at in range(3))
    print(f"A million steps in 1,000 epochs, at {SIZE[0]}×{SIZE[1]}; medians of {len(runs)}")
    print(f"first paint {paint_s:.2f} s (target {FIRST_PAINT_S:g} s), verdict {verdict_s:.1f} s")
    print(f"one epoch's own report, made off the UI thread, {epoch_s:.2f} s")
    keys = {name: [seconds for run in runs for seconds in run[3][name]] for name in TOUR}
    keys["all"] = [seconds for each in keys.values() for seconds in each]
    print(f"{'keys':10} {'count':>5} {'median':>9} {'p95':>9} {'worst':>9}   (target {KEY_S * 1e3:g} ms)")
    for name, seconds in keys.items():
        print(f"{name:10} {len(seconds):5}", *(f"{ms:6.0f} ms" for ms in np.percentile(seconds, [50, 95, 100]) * 1e3))
    print(f"live: {shown:.1%} of a core (target {LIVE_SHARE:.0%}), of which recording takes {unseen:.1%}")
    met = {"first paint": paint_s < FIRST_PAINT_S, "keys": np.percentile(keys["all"], 95) < KEY_S}
    missed = [name for name, good in {**met, "live CPU": shown < LIVE_SHARE}.items() if not good]
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
