"""`make bench`: every benchmark that needs only this environment. Arguments, such as --quick, go to each."""

import subprocess
import sys

NAMES = (
    "diagnosis",
    "advice",
    "overhead",
    "xplane",
    "graph",
    "fluctuation",
    "attach",
    "daemon",
    "scale",
    "tui",
    "day",
)

failed = []
for name in NAMES:
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *sys.argv[1:]]).returncode:
        failed.append(name)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
