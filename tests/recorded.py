"""Run the real program, and real jobs under it."""

import ast
import dataclasses
import json
import subprocess
import sys
from pathlib import Path

from tfscope.analyzers.job.analysis import analyze
from tfscope.storage.load import load

JOBS = Path(__file__).parent / "jobs"
# Findings that any live job can get: from other processes, and from TensorFlow's random stall on dropping an iterator.
BY_CHANCE = {"busy-machine", "input-restarts", "input-stall"}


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


def expected_loops():
    """For each job in jobs/loops.py: its training steps, epochs, evaluation steps and batch size."""

    def expect(steps, epochs, evaluated=0, batch=10):
        return steps, epochs, evaluated, batch

    functions = [
        node for node in ast.parse((JOBS / "loops.py").read_text()).body if getattr(node, "decorator_list", ())
    ]
    return {node.name: eval(ast.unparse(node.decorator_list[0]), {"expect": expect}) for node in functions}


def counts_of(recording):
    report = analyze(recording)
    return report.steps.count, len(report.epochs), report.phases["eval"].steps, report.throughput.batch_size


def selected(request, parameter):
    """The values that it takes in those of the module's tests that are going to run."""
    tests = [item for item in request.session.items if item.module is request.module and hasattr(item, "callspec")]
    return list(dict.fromkeys(test.callspec.params[parameter] for test in tests if parameter in test.callspec.params))
