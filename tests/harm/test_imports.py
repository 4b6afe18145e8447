"""No file of the user's is run in place of a module that tfscope needs, and the job still gets its own."""

import os
import shutil
import subprocess
import sys
import sysconfig
import uuid
from pathlib import Path

import pytest

from tests.processes import interpreters, tfscope
from tests.screens import FROZEN
from tfscope import libraries
from tfscope.collectors import trial
from tfscope.collectors.mailbox import Mailbox

pytestmark = pytest.mark.slow

LIBRARIES = {"numpy", "rich", "psutil", "msgspec", "pyarrow", "pandas", "google", "typer", "cloudpickle", "org"}
LIBRARIES |= {"jinja2", "markupsafe"}
# Python itself imports these for `-m` and for a console script, before any of tfscope runs.
BEFORE_TFSCOPE = {"importlib", "warnings", "types", "functools", "collections", "operator", "keyword", "reprlib"}
BEFORE_TFSCOPE |= {"contextlib", "runpy", "threading"}
# These are imported before `sitecustomize`.
START_UP = {"encodings", "site", "os", "stat", "posixpath", "genericpath", "abc", "io", "codecs", "_collections_abc"}
START_UP |= {"_sitebuiltins"}
OWN = "json queue select statistics resource random".split()  # noqa: SIM905
USES_ITS_OWN = f"for name in {OWN}:\n    print(name, __import__(name).MINE)\n"
SAYS = "".join(f"{name} True\n" for name in OWN)


def plant(directory, leaving_out=()):
    """Write a module for every standard and library name. Each notes in the returned file that it has been run."""
    directory.mkdir(exist_ok=True)
    log = directory / "ran.log"
    log.write_text("")
    for name in (sys.stdlib_module_names | LIBRARIES) - START_UP - set(leaving_out):
        source = f"MINE = True\nwith open({str(log)!r}, 'ab') as log:\n    log.write(b'{name} ')\n"
        (directory / f"{name}.py").write_text(source)
    return log


def python(*arguments, env=None, executable=sys.executable, **options):
    environment = {**os.environ, **(env or {})}
    return subprocess.run([executable, *arguments], capture_output=True, text=True, env=environment, **options)


@pytest.mark.parametrize("executable", interpreters())
def test_the_probe_loads_past_the_jobs_modules_and_leaves_the_job_its_own(tmp_path, executable):
    log = plant(tmp_path / "project")
    # Some Pythons have `select` built in, and a `.pth` file may import something.
    job = f"for name in {OWN}:\n    print(hasattr(__import__(name), 'MINE'))\n"
    job += "import sys\nprint(hasattr(sys, '_tfscope_probe') and sys._tfscope_probe.current.on, file=sys.stderr)"
    (log.parent / "train.py").write_text(job)
    base = {**os.environ, "PYTHONPATH": "."}
    alone = python("train.py", env=base, executable=executable, cwd=log.parent)
    run_alone = log.read_text().split()
    log.write_text("")
    mailbox = Mailbox(tmp_path)
    done = python("train.py", env=mailbox.environment(base), executable=executable, cwd=log.parent)
    mailbox.close()
    assert {"json", "queue", "statistics"} <= set(run_alone)
    assert (done.stdout, log.read_text().split(), done.stderr) == (alone.stdout, run_alone, "True\n")


@pytest.mark.parametrize("place", ["beside the script", "working directory", "PYTHONPATH"])
@pytest.mark.parametrize("imported_first", [False, True])
def test_a_profiled_block_runs_none_of_the_users_modules(tmp_path, place, imported_first):
    (tmp_path / "src").mkdir()
    log = plant(tmp_path / "src" if place == "beside the script" else tmp_path)
    block = "import tfscope\nwith tfscope.profile('r') as profiled:\n    for _ in range(5):\n        tfscope.step()\n"
    block += "print(profiled.report.steps.count, 'tfscope' in profiled.report._repr_html_())\n"
    uses = "" if place == "working directory" else USES_ITS_OWN
    (tmp_path / "src/train.py").write_text(uses * imported_first + block + uses)
    done = python("src/train.py", cwd=tmp_path, env={"PYTHONPATH": "." if place == "PYTHONPATH" else ""})
    said = SAYS if uses else ""
    assert done.stdout == said * imported_first + "5 True\n" + said, done.stderr
    assert log.read_text().split() == (OWN if uses else [])


def test_run_and_the_probe_run_none_of_the_users_modules(tmp_path):
    log = plant(tmp_path, BEFORE_TFSCOPE)
    (tmp_path / "train.py").write_text("import tfscope\nfor _ in range(5):\n    tfscope.step()\n" + USES_ITS_OWN)
    done = tfscope("run", "--", sys.executable, "train.py", cwd=tmp_path, env={"PYTHONPATH": "."})
    assert (done.stdout, "5 steps" in done.stderr, log.read_text().split()) == (SAYS, True, OWN), done.stderr


def test_a_probe_that_arrives_late_runs_none_of_the_users_modules(tmp_path):
    log = plant(tmp_path / "project", {"threading", "collections", "functools", "itertools", *BEFORE_TFSCOPE})
    for name in ("_weakrefset", "traceback", "linecache", "tokenize", "token", "re", "enum", "copyreg", "textwrap"):
        (log.parent / f"{name}.py").unlink()
    mailbox = Mailbox(tmp_path)
    job = f"import sys, threading, json\n{mailbox.loader_source(2**62)}\nprint(sys._tfscope_probe.current.on)\n"
    done = python("-c", job + USES_ITS_OWN, cwd=log.parent)
    mailbox.close()
    assert (done.stdout, log.read_text().split()) == ("True\n" + SAYS, OWN), done.stderr


def test_a_trials_code_runs_none_of_the_users_modules(tmp_path):
    log = plant(tmp_path / "project")
    (tmp_path / "settings.json").write_text("not what a trial needs")
    boot = Path(trial.__file__).resolve().with_name("boot")
    environment = {"PYTHONPATH": f"{boot}:.", "TFSCOPE_TRIAL": str(tmp_path)}
    done = python("-c", USES_ITS_OWN, cwd=log.parent, env=environment)
    assert "JSONDecodeError" in done.stderr  # all of the trial's modules were imported, and the real `json` was used
    assert (done.stdout, log.read_text().split()) == (SAYS, OWN)


HELPERS = {
    "cache updater": "from tfscope.storage import cache\n"
    "print(cache.start_update(next(__import__('pathlib').Path('recorded/processes').iterdir())).wait() == 0)",
    "any own python": "from tfscope.interpreter import start_python\n"
    "print(start_python(['-c', 'import statistics, numpy, tfscope.storage.reduce']).wait() == 0)",
    "process pool": "from pathlib import Path\n"
    "from tfscope.report.options import Options\n"
    "from tfscope.storage import reduce\n"
    "reduce.POOL_FROM_UNITS, reduce.os.sched_getaffinity = 1, lambda _: {0, 1}\n"
    "print(reduce.report_on([Path('recorded')] * 2, Options()).steps.count > 0)",
}


@pytest.mark.parametrize("name", HELPERS)
def test_tfscopes_own_processes_run_none_of_the_users_modules(tmp_path, name):
    log = plant(tmp_path)
    shutil.copytree(FROZEN, tmp_path / "recorded")
    source = "import sys, tfscope\nsys.path[:] = tfscope.libraries.own_process_path()\n" + HELPERS[name]
    done = python("-c", source, cwd=tmp_path, env={"PYTHONPATH": f".:{tmp_path}"})
    assert (done.stdout, log.read_text()) == ("True\n", ""), done.stderr


def test_the_daemon_runs_none_of_the_users_modules(tmp_path):
    log = plant(tmp_path / "project", BEFORE_TFSCOPE)
    environment = {
        "PYTHONPATH": str(log.parent),
        "TFSCOPE_HOME": str(tmp_path / "h"),
        "TFSCOPE_SCOPE": uuid.uuid4().hex,
    }
    try:
        assert tfscope("daemon", "start", cwd=log.parent, env=environment).returncode == 0
    finally:
        tfscope("daemon", "stop", env=environment)
    assert log.read_text() == ""


def test_tfscope_and_its_requirements_are_found_through_pythonpath_alone(tmp_path):
    """The interpreter has nothing installed. `target` is as `pip install --target` leaves it."""
    python("-m", "venv", "--without-pip", tmp_path / "bare", check=True)
    (tmp_path / "target").mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        (tmp_path / "target" / entry.name).symlink_to(entry)
    log = plant(tmp_path / "project", BEFORE_TFSCOPE)
    job = "import tfscope\nwith tfscope.profile('r'):\n    for _ in range(5):\n        tfscope.step()\n"
    path = f".:{Path(libraries.__file__).parents[1]}:{tmp_path / 'target'}"
    done = python("-c", job, executable=tmp_path / "bare/bin/python", cwd=log.parent, env={"PYTHONPATH": path})
    assert ("5 steps" in done.stderr, log.read_text()) == (True, ""), done.stderr


def test_a_requirement_without_metadata_is_found_and_a_project_is_not(tmp_path, monkeypatch):
    (tmp_path / "vendored/psutil").mkdir(parents=True)
    (tmp_path / "project").mkdir()
    monkeypatch.setattr(sys, "path", [str(tmp_path / "project"), str(tmp_path / "vendored")])
    assert libraries.library_path() == [*libraries.standard_path(), str(tmp_path / "vendored")]
