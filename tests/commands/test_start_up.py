"""The commonest commands start without the heavy imports, and end well in a pipe."""

import os
import subprocess
import sys

from tests.screens import FROZEN
from tests.xplanes import SAMPLES


def imported_when(event, *words):
    code = f"""
import sys
from tfscope.cli import main
def tell():
    print(*sys.modules, file=sys.stderr, flush=True)
sys.addaudithook(lambda name, _: name == {event!r} and tell())
try:
    main()
finally:
    tell()
"""
    done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stderr.splitlines()[0].split())


def test_a_job_starts_before_numpy_is_imported(tmp_path):
    modules = imported_when("subprocess.Popen", "run", "-q", "-o", tmp_path / "r", "--", "true")
    assert modules & {"tfscope.live.launch", "numpy", "pyarrow", "rich"} == {"tfscope.live.launch"}


def test_a_trace_is_analysed_with_numpy_alone():
    modules = imported_when("", "analyze", "--json", SAMPLES / "keras_mlp.xplane.pb")
    assert modules & {"numpy", "scipy", "networkx", "pyarrow", "rich"} == {"numpy"}


def test_loading_a_recordings_tables_imports_no_analyzer():
    code = "import pathlib, sys; from tfscope.storage.load import load; load([pathlib.Path(sys.argv[1])]); "
    done = subprocess.run([sys.executable, "-c", code + "print(*sys.modules)", FROZEN], capture_output=True, text=True)
    assert "tfscope.storage.store" in done.stdout and "tfscope.analyzers" not in done.stdout


def test_a_reader_that_has_seen_enough_is_not_a_failure():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "tfscope", "analyze", "--json", SAMPLES / "keras_mlp.xplane.pb"]
    with open(writer, "wb") as closed_pipe:
        done = subprocess.run(command, stdout=closed_pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"")
