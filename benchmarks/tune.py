"""Tune jobs in a copy of their directory, and time the original and the patched source without tfscope.

The time is that of the job's own stopwatch: its `loop`, or a line `TRAIN_SECONDS 12.3`.
Most jobs train for only a few seconds, which is too short to time, so `--times-longer` multiplies their epochs.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

SHARED = Path(__file__).parents[2] / "shared" / "jobs"
SWITCHED = (
    *("serial_map", "missing_prefetch", "shuffle_refill", "cache_never_fills", "prefetch_under_gil"),
    *("half_on_cpu", "xla_on_cpu", "rollout_is_training"),
)


def seconds_of(script: Path, *arguments: str, variables: dict[str, str] | None = None) -> float:
    truth = script.with_name("truth.json")
    environment = os.environ | {"TRUTH_JSON": str(truth), **(variables or {})}
    command = [sys.executable, str(script), *arguments]
    done = subprocess.run(command, cwd=script.parent, env=environment, capture_output=True, check=True)
    printed = re.search(rb"^TRAIN_SECONDS (\S+)", done.stdout, re.MULTILINE)
    return float(printed[1] if printed else json.loads(truth.read_text())["seconds"]["loop"])


def tuned(script: Path, scratch: Path, budget: float, times_longer: int) -> tuple[Path, Path, dict[str, Any] | None]:
    """Return the original script, the patched one, and `tune.json` unless `tune` failed. Print its trials."""
    original, patched = (Path(shutil.copytree(script.parent, scratch / name), script.name) for name in ("a", "b"))
    longer = re.sub(r"(?<=options\(epochs=)\d+", lambda epochs: str(int(epochs[0]) * times_longer), script.read_text())
    for copy in (original, patched):
        copy.write_text(longer)
    command = ["tune", "--json", "--apply", "--budget", str(budget), "--", sys.executable, script.name]
    done = subprocess.run(
        [sys.executable, "-m", "tfscope", *command], cwd=patched.parent, capture_output=True, text=True
    )
    if done.returncode:
        print(f"{script}: {done.stderr.splitlines()[-1]}")
        return original, patched, None
    tuning = json.loads(done.stdout)
    print(f"{script.parent.name}/{script.name}: {tuning['seconds']:.0f} s, {tuning['results']}", *tuning["warnings"])
    starts = [log.stem.partition("-")[2] for log in sorted(patched.parent.glob("tfscope-runs/*/logs/*.log"))]
    print("    starts:", *starts)
    for trial in tuning["trials"]:
        speedup = " ".join(f"{each:.2f}" for each in (trial["speedup"] or {}).values())
        print(f"    {trial['name']:30}{speedup:19}{trial['results']:10}{trial['reason']}", flush=True)
    return original, patched, tuning


def compare_with_own_fix(original: Path, patched: Path, variables: dict[str, str], runs: int) -> None:
    cases = {"original": lambda: seconds_of(original), "patched": lambda: seconds_of(patched, variables=variables)}
    if "fixed" in original.read_text() and original.with_name("_truth.py").exists():
        cases["fixed"] = lambda: seconds_of(original, "--fixed")
    times: dict[str, list[float]] = {name: [] for name in cases}
    for run in range(runs):
        for name in list(cases)[:: -1 if run % 2 else 1]:
            times[name].append(cases[name]())
    whole = {name: median(each) for name, each in times.items()}
    line = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in whole.items())
    if "fixed" in whole:
        line += f"; {(whole['original'] - whole['patched']) / (whole['original'] - whole['fixed']):.0%} of its gain"
    print(f"  {line}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scripts", nargs="*", type=Path, help="by default, the shared jobs whose fix is a switch")
    parser.add_argument("--budget", type=float, default=600)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="one job")
    parser.add_argument("--times-longer", type=int, default=1)
    options = parser.parse_args()
    for script in options.scripts or [SHARED / f"{name}.py" for name in SWITCHED[: 1 if options.quick else None]]:
        with tempfile.TemporaryDirectory() as scratch:
            original, patched, tuning = tuned(script.resolve(), Path(scratch), options.budget, options.times_longer)
            if tuning and tuning["speedup"]:
                compare_with_own_fix(original, patched, {} if tuning["patch"] else tuning["environment"], options.runs)


if __name__ == "__main__":
    main()
