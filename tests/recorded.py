"""Run the real program, and real jobs under it."""

import dataclasses
import json
import subprocess
import sys
from pathlib import Path

from tfscope.load import load

JOBS = Path(__file__).parent / "jobs"


def tfscope(*arguments, **options):
    command = [sys.executable, "-m", "tfscope", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def analyzed(*arguments):
    done = tfscope("analyze", "--json", *arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def record_each(directory, names, python=sys.executable, options=()):
    """Each job's own Recording, by name; None for one that failed. They share one import of TensorFlow."""
    results, path = directory / "results.json", directory / "recording"
    done = tfscope("run", "-q", "-o", path, *options, "--", python, JOBS / "each.py", results, *names)
    assert done.returncode == 0, done.stderr
    recording = load([path])
    by_pid = {rank.process.pid: dataclasses.replace(recording, ranks=[rank]) for rank in recording.ranks}
    return {job["name"]: None if job["status"] else by_pid.get(job["pid"]) for job in json.loads(results.read_text())}
