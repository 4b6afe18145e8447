"""Tune jobs in a copy of their directory, and time the original and the patched source without tfscope.

The steady state is timed from the job's own output: from the second line that starts an epoch or reports a step, to the
last. The whole is its stopwatch's `loop`, or a line `TRAIN_SECONDS 12.3`.
Most jobs train for only a few seconds, which is too short to time, so `--times-longer` multiplies their epochs.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

SHARED = Path(__file__).parents[2] / "shared" / "jobs"
WIDEST = 0.15
SWITCHED = (
    *("serial_map", "missing_prefetch", "shuffle_refill", "cache_never_fills", "prefetch_under_gil"),
    *("half_on_cpu", "xla_on_cpu", "rollout_is_training"),
)


def seconds_of(script: Path, *arguments: str, variables: dict[str, str] | None = None) -> tuple[float, float]:
    """The whole training, and its steady state."""
    truth, marks, whole_s = script.with_name("truth.json"), [], None
    environment = os.environ | {"TRUTH_JSON": str(truth), "PYTHONUNBUFFERED": "1", **(variables or {})}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, script, *arguments], cwd=script.parent, env=environment, **pipes) as job:
        for line in job.stdout:
            marks += [time.perf_counter()] * bool(re.match(rb"(?i)(epoch|step):? \d+(/\d+$|,)", line.strip()))
            whole_s = float(line.split()[1]) if line.startswith(b"TRAIN_SECONDS") else whole_s
    assert job.returncode == 0, f"{script} failed"
    return whole_s or json.loads(truth.read_text())["seconds"]["loop"], marks[-1] - marks[1] if marks[2:] else float(
        "nan"
    )


def judge(script: Path, options: argparse.Namespace, scratch: Path) -> tuple[bool, float] | None:
    """Return whether the measured speed-up is inside the claimed interval, and that interval's upper half-width."""
    original, patched = (Path(shutil.copytree(script.parent, scratch / name), script.name) for name in ("a", "b"))
    longer = re.sub(
        r"(?<=options\(epochs=)\d+", lambda epochs: str(int(epochs[0]) * options.times_longer), script.read_text()
    )
    for copy in (original, patched):
        copy.write_text(longer)
    command = ["tune", "--json", "--apply", "--budget", str(options.budget), "--", sys.executable, script.name]
    done = subprocess.run(
        [sys.executable, "-m", "tfscope", *command], cwd=patched.parent, capture_output=True, text=True
    )
    if done.returncode:
        print(f"{script}: {done.stderr.splitlines()[-1]}")
        return None
    tuning = json.loads(done.stdout)
    print(f"{script.parent.name}/{script.name}: {tuning['seconds']:.0f} s, {tuning['results']}", *tuning["warnings"])
    starts = [log.stem.partition("-")[2] for log in sorted(patched.parent.glob("tfscope-runs/*/logs/*.log"))]
    print("    starts:", *starts)
    for trial in tuning["trials"]:
        speedup = " ".join(f"{each:.2f}" for each in (trial["speedup"] or {}).values())
        print(f"    {trial['name']:30}{speedup:17}{trial['results']:10}{trial['reason']}")
    if not (claim := tuning["speedup"]):
        return None
    variables = {} if tuning["patch"] else tuning["environment"]
    cases = {"original": lambda: seconds_of(original), "patched": lambda: seconds_of(patched, variables=variables)}
    cases |= (
        {"fixed": lambda: seconds_of(original, "--fixed")}
        if not options.claims_only and "fixed" in script.read_text() and script.with_name("_truth.py").exists()
        else {}
    )
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in cases}
    for run in range(options.runs):
        for name in list(cases)[:: -1 if run % 2 else 1]:
            times[name].append(cases[name]())
    whole, steady = ({name: median(run[part] for run in each) for name, each in times.items()} for part in (0, 1))
    print("  whole:", ", ".join(f"{name} {seconds:.1f} s" for name, seconds in whole.items()), end="")
    if "fixed" in whole:
        print(
            f"; {(whole['original'] - whole['patched']) / (whole['original'] - whole['fixed']):.0%} of its gain", end=""
        )
    print(
        f"\n  steady: claimed {claim['estimate']:.2f} ({claim['low']:.2f} to {claim['high']:.2f}), "
        f"measured {steady['original'] / steady['patched']:.2f}",
        "" if tuning["confirmed"] else "(not confirmed, so not applied)",
    )
    measured = steady["original"] / steady["patched"]
    if math.isnan(measured):
        return None
    return claim["low"] <= measured <= claim["high"], claim["high"] / claim["estimate"] - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scripts", nargs="*", type=Path, help="by default, the shared jobs whose fix is a switch")
    parser.add_argument("--budget", type=float, default=600)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="one job")
    parser.add_argument("--claims-only", action="store_true", help="do not time each job's own fix")
    parser.add_argument("--times-longer", type=int, default=1)
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    claims = []
    for script in options.scripts or [SHARED / f"{name}.py" for name in SWITCHED[: 1 if options.quick else None]]:
        with tempfile.TemporaryDirectory() as scratch:
            claims.append(judge(script.resolve(), options, Path(scratch)))
    judged = [claim for claim in claims if claim]
    inside = sum(is_inside for is_inside, _ in judged)
    narrow = sum(width <= WIDEST for _, width in judged)
    print(f"Of {len(judged)} claims, {inside} held, and {narrow} were no wider than ±{WIDEST:.0%}.")


if __name__ == "__main__":
    main()
