"""Import TensorFlow once, then run each named job in a fork of its own, which is recorded as a process of its own.

python each.py RESULTS.json loops:gan samples:retracing samples:retracing:fixed job.py:truth.json:--fixed
"""

import importlib
import json
import multiprocessing
import os
import runpy
import sys
import time

import tensorflow  # noqa: F401 - imported before the forks, but not started


def script(path, truth, arguments):
    """A job that writes its own stopwatch's readings at exit, which a fork never reaches."""
    sys.argv, os.environ["TRUTH_JSON"] = [path, *arguments], truth
    sys.path.insert(0, os.path.dirname(path))
    runpy.run_path(path, run_name="__main__")
    sys.modules["_truth"]._write()


def run(name, seconds):
    module, function, *flags = name.split(":")
    if module == "samples":
        from tfscope.samples.jobs import job

        action, arguments = job(function), (bool(flags),)
    elif module.endswith(".py"):
        action, arguments = script, (module, function, flags)
    else:
        action, arguments = getattr(importlib.import_module(module), function), ()
    began = time.perf_counter()
    action(*arguments)
    seconds.value = time.perf_counter() - began


if __name__ == "__main__":
    forking, results = multiprocessing.get_context("fork"), []
    for name in sys.argv[2:]:
        seconds = forking.Value("d")
        child = forking.Process(target=run, args=(name, seconds))
        child.start()
        child.join()
        results.append({"name": name, "pid": child.pid, "status": child.exitcode, "seconds": seconds.value})
    with open(sys.argv[1], "w") as out:
        json.dump(results, out)
