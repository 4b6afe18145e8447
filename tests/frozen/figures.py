"""The figures of a frozen set. `python tests/frozen/figures.py SET` stores those of the release that runs it."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

import tfscope

FIGURES = "figures.json"
BENCH = ["--case", "short=python plain_loop.py 1", "--case", "long=python plain_loop.py 2", "--runs", "2", "--no-trace"]
LONG_AGO_S = 10**9


def copy_of(frozen_set, directory):
    """Reading may write beside a recording, and one that was checked out a moment ago would pass for a live one."""
    copy = shutil.copytree(frozen_set, directory / frozen_set.name)
    for path in copy.rglob("*"):
        os.utime(path, (LONG_AGO_S, LONG_AGO_S))
    return copy


def names_in(frozen_set):
    recordings = [path.parent.relative_to(frozen_set).as_posix() for path in frozen_set.rglob("manifest.json")]
    results = [name for name in ("bench", "tune") if (frozen_set / name).is_dir()]
    return sorted([*results, *(name for name in recordings if not name.startswith("bench/"))])


def figures_of(path):
    if path.name == "bench":
        return _of_bench(path)
    if path.name == "tune":
        return _of_tuning(path)
    return _of_recording(path)


def _plain(value):
    return json.loads(msgspec.json.encode(value))


def _picked(fields, *names):
    return {name: fields[name] for name in names}


def _of_recording(path):
    report = _plain(tfscope.analyze(path))
    figures = _picked(report, "wall_s", "ledger", "phases", "epochs", "steps", "throughput", "host_libraries")
    figures["verdict"] = _picked(report["verdict"], "category", "share")
    figures["ending"] = _picked(report["ending"], "kind", "signal")
    figures["incidents"] = [_picked(incident, "kind", "time") for incident in report["incidents"]]
    figures["peak_bytes"] = report["memory"]["peak_bytes"]
    figures["devices"] = [_picked(device, "name", "busy_s") for device in report["devices"]]
    figures["ops"] = [_picked(op, "name", "count", "self_s") for op in report["ops"][:5]]
    figures["diffs"] = [finding["diff"] for finding in report["findings"] if finding["diff"]]
    figures["stages"] = len(report["pipeline"])
    return figures


def _of_tuning(path):
    tuning = _plain(tfscope.tuning(path))
    figures = _picked(tuning, "speedup", "results", "confirmed", "checked_steps", "projection", "diff")
    figures["trials"] = [_picked(trial, "remedy", "speedup", "results", "kept") for trial in tuning["trials"]]
    return figures


def _of_bench(path):
    """The benchmark is finished, so resuming it runs nothing and reports on the stored runs."""
    command = [sys.executable, "-m", "tfscope", "bench", *BENCH, "-o", path, "--json"]
    benchmark = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return {
        "cases": [_picked(case, "name", "runs", "metrics", "stdev") for case in benchmark["cases"]],
        "comparisons": [_picked(each, "verdict", "ratio", "runs", "ledgers") for each in benchmark["comparisons"]],
    }


if __name__ == "__main__":
    original = Path(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        copied = copy_of(original, Path(scratch))
        found = {name: figures_of(copied / name) for name in names_in(copied)}
    lines = [f"{json.dumps(name)}: {json.dumps(figures)}" for name, figures in found.items()]
    (original / FIGURES).write_text("{\n" + ",\n".join(lines) + "\n}\n")
