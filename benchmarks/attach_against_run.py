"""Attach for 10 s to each job in ../shared/jobs, with the probe and passively, and print the cause."""

import json
import subprocess
import sys
import tempfile
import time

from tests.conftest import SHARED
from tests.processes import started
from tests.recorded import tfscope

START_UP_S, ATTACH_S = 7, 10


def cause(pid, directory, *options):
    done = tfscope("attach", pid, "--duration", ATTACH_S, "--json", *options, cwd=directory, check=True)
    report = json.loads(done.stdout)
    top = next((finding["where"] for finding in report["findings"] if finding["severity"] == "problem"), {})
    return f"{report['verdict']['category']} {top.get('function') or top.get('stage') or ''}"


def main():
    print(f"{'job':24}{'with the probe':36}passive")
    for path in sorted(SHARED.glob("jobs/[a-z]*.py")):
        with (
            tempfile.TemporaryDirectory() as directory,
            started(
                sys.executable, path, "--epochs=100000", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            ) as job,
        ):
            time.sleep(START_UP_S)
            print(f"{path.stem:24}{cause(job.pid, directory):36}{cause(job.pid, directory, '--passive')}", flush=True)


if __name__ == "__main__":
    main()
