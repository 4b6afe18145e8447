"""Record the replays again, one job at a time, with the real `tfscope run`. Use a quiet machine.

    make replays [JOBS="samples/sleeping known/serial_map"]

Recordings hold paths and the host's name. So each job runs in namespaces of its own, on a host named `node1`, with an
empty environment, and with Python, the checkout and the jobs mounted under /srv.
"""

from __future__ import annotations

import argparse
import io
import json
import re
import shlex
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import zlib
from pathlib import Path
from typing import Any

import pyarrow as pa

from tests import xplanes
from tests.conftest import SHARED
from tests.replays import ARCHIVE_SUFFIX, HERE
from tfscope.collectors.xplane.vocabulary import is_ignored
from tfscope.samples.jobs import JOBS as SAMPLES
from tfscope.storage import segments

CHECKOUT = HERE.resolve().parents[1]
# Trace windows are most of a recording. They lose the events and stats that tfscope does not read, and their times are
# rounded down to this many picoseconds (0.13 µs), which leaves the lowest bytes of each time zero.
TIME_STEP_PS = 2**17
UNREAD_STATS = {"_src", "_ct", "_pt", "parent_id", "element_id", "iter_num"}
ASYNC_ONLY_STATS = {"_c", "_p"}
# The jobs of ../shared/incidents whose answer depends on how their memory grows over time.
MEMORY_JOBS = ("bounded_buffer", "cache_outgrows_memory", "kept_predictions", "models_in_loop")
PRIVATE_PATH = re.compile(rb"(?<![\w./-])/(?:home|root|tmp|work|mnt|Users)/[\w.-]+")


def all_names() -> list[str]:
    known = sorted(SHARED.glob("jobs/[a-z]*.py"))
    names = [f"samples/{name}" for name in SAMPLES]
    if known:
        names += [f"known/{job.stem}" for job in known]
        names += [f"incidents/{job}" for job in MEMORY_JOBS]
    return names


def record(name: str, output: Path) -> None:
    """Run one job under `tfscope run`, which leaves `recording` and `truth.json` in `output`."""
    group, job = name.split("/")
    mounts = {"python": Path(sys.base_prefix), "tfscope": CHECKOUT, "out": output}
    python_path = "/srv/tfscope"
    if group == "samples":
        arguments = ["/srv/tfscope/tests/replays/timed_sample.py", job]
    else:
        mounts["jobs"] = SHARED / "jobs"
        mounts["extra"] = Path(sys.prefix, "replays/site-packages")
        python_path += ":/srv/extra"
        arguments = [f"{job}.py"]
    if group == "incidents":
        mounts["incidents"] = SHARED / "incidents"
        python_path += ":/srv/jobs"
        arguments = [f"/srv/incidents/{job}.py"]
    if "jax" in job:
        mounts["jax"] = Path(sys.prefix, "jax/site-packages")
        python_path += ":/srv/jax"

    packages = Path(sysconfig.get_path("purelib"))
    environment = [
        "PATH=/srv/venv/bin:/usr/bin:/bin",
        "HOME=/srv/home",
        "TMPDIR=/srv/tmp",
        f"PYTHONPATH={python_path}",
        "TF_CPP_MIN_LOG_LEVEL=2",
        "TRUTH_JSON=/srv/out/truth.json",
    ]
    tfscope_run = ["python", "-m", "tfscope", "run", "-o", "/srv/out/recording", "--", "python", "-B", *arguments]
    commands = [
        ["hostname", "node1"],
        ["mount", "-t", "tmpfs", "tmpfs", "/srv"],
        ["mkdir", "-p", "/srv/home", "/srv/tmp", "/srv/jobs", *(f"/srv/{target}" for target in mounts)],
        *(["mount", "--rbind", str(source), f"/srv/{target}"] for target, source in mounts.items()),
        ["/srv/python/bin/python3", "-m", "venv", "--without-pip", "/srv/venv"],
        ["mount", "--rbind", str(packages), f"/srv/venv/{packages.relative_to(sys.prefix)}"],
        ["cp", f"{sys.prefix}/bin/py-spy", "/srv/venv/bin"],
        ["cd", "/srv/jobs"],
        ["env", "-i", *environment, *tfscope_run],
    ]
    script = " && ".join(shlex.join(command) for command in commands)
    done = subprocess.run(["unshare", "-Urm", "--uts", "sh", "-c", script], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{name} could not be recorded:\n{done.stderr}")


def keep(name: str, output: Path) -> int:
    """Store what `record` left in `output` as the replay of that name, and return the archive's size."""
    files = _smaller_files(output / "recording")
    for file, content in files.items():
        if private := PRIVATE_PATH.search(content):
            sys.exit(f"{name} was not kept: {file} holds a path of this machine, {private[0].decode()}")

    archive_path = HERE / f"{name}{ARCHIVE_SUFFIX}"
    archive_path.parent.mkdir(exist_ok=True)
    with tarfile.open(archive_path, "w:xz", preset=9) as archive:
        for file, content in files.items():
            entry = tarfile.TarInfo(file)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    truth = json.loads((output / "truth.json").read_text())
    (HERE / f"{name}.json").write_text(json.dumps(truth, indent=1) + "\n")
    return archive_path.stat().st_size


def _smaller_files(recording: Path) -> dict[str, bytes]:
    """Return the recording's files by their relative paths, in the form that xz makes smallest."""
    files = {"manifest.json": (recording / "manifest.json").read_bytes()}
    for window in sorted(recording.rglob("*.xplane.pb")):
        files[window.relative_to(recording).as_posix()] = _smaller_window(window)
    for segment in sorted(recording.rglob("*.arrows")):
        table = pa.Table.from_batches(list(segments.read_batches(segment)))
        if segment.name.startswith("notes"):
            table = _with_new_checksums(table, files)
        [batch] = table.combine_chunks().to_batches()
        files[segment.relative_to(recording).as_posix()] = b"".join(segments._serialised(batch, compression=None))
    return files


def _smaller_window(window: Path) -> bytes:
    space = xplanes.parse(window)
    for plane in space.planes:
        for line in plane.lines:
            kept = [event for event in line.events if not is_ignored(plane.event_metadata[event.metadata_id].name)]
            del line.events[:]
            line.events.extend(kept)
            for event in line.events:
                _drop_unread_stats(plane, event)
                end_ps = event.offset_ps + event.duration_ps
                event.offset_ps -= event.offset_ps % TIME_STEP_PS
                event.duration_ps = end_ps - end_ps % TIME_STEP_PS - event.offset_ps
    return space.SerializeToString(deterministic=True)


def _drop_unread_stats(plane: Any, event: Any) -> None:
    unread = UNREAD_STATS
    if "ProcessAsync" not in plane.event_metadata[event.metadata_id].name:
        unread = UNREAD_STATS | ASYNC_ONLY_STATS
    kept = [stat for stat in event.stats if plane.stat_metadata[stat.metadata_id].name not in unread]
    del event.stats[:]
    event.stats.extend(kept)


def _with_new_checksums(notes: pa.Table, files: dict[str, bytes]) -> pa.Table:
    """Update the checksum that each Window note has of its file."""
    texts = []
    for kind, text in zip(notes["kind"].to_pylist(), notes["json"].to_pylist(), strict=True):
        if kind == "Window" and (window := json.loads(text))["path"]:
            window["crc32"] = zlib.crc32(files[window["path"]])
            text = json.dumps(window, separators=(",", ":"))
        texts.append(text)
    return pa.table({"kind": notes["kind"], "json": texts})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="JOB", help="such as samples/sleeping; all of them by default")
    names = parser.parse_args().names or all_names()
    if unknown := sorted(set(names) - set(all_names())):
        parser.error(f"no such job: {', '.join(unknown)}. All but the samples need ../shared.")
    for name in names:
        with tempfile.TemporaryDirectory() as output:
            record(name, Path(output))
            size = keep(name, Path(output))
        print(f"{name}: {size / 1000:.0f} kB", flush=True)


if __name__ == "__main__":
    main()
