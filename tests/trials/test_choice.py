"""Which sandbox a machine gets."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.sandboxes import LAYERS, OVERLAYS, contents, run_copy
from tfscope.recording import InputError
from tfscope.trials.choice import choose
from tfscope.trials.warden import landlock, syscalls

# Takes away what a machine's policy takes away, then prints the sandbox that it gets and runs a copy there.
RESTRICTED = """
import sys
from pathlib import Path
from tests.sandboxes import run_copy
from tfscope.trials.choice import choose
from tfscope.trials.warden import linux, seccomp, syscalls
syscalls.NUMBERS |= {"unshare": 272, "mount": 165, "landlock": 444}
linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
seccomp.install([seccomp.Rule(name, seccomp.answer(1)) for name in sys.argv[3:]], with_listener=False)
sandbox = choose("auto", Path(sys.argv[1]))
job = "import os; os.makedirs('out/a'); os.rename('out/a', 'b'); open('result', 'w'); os.chmod('result', 0)"
run_copy(sandbox, Path(sys.argv[1]), Path(sys.argv[2]), "-c", job)
print(sandbox.kind)
"""
has_everything = pytest.mark.skipif(
    any(each.marks for each in (*OVERLAYS, *LAYERS)) or os.uname().machine != "x86_64",
    reason="it takes an x86-64 machine with every sandbox",
)


def sandbox_with(tmp_path, *denied_calls, prefix=()):
    before = contents(tmp_path / "job")
    command = [*prefix, sys.executable, "-c", RESTRICTED, tmp_path / "job", tmp_path / "log", *denied_calls]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert (done.returncode, contents(tmp_path / "job")) == (0, before), done.stderr
    return done.stdout.strip()


@pytest.fixture
def job(tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job/result").write_text("last week's")
    return tmp_path / "job"


@has_everything
@pytest.mark.parametrize(
    ("denied", "kind"),
    [
        pytest.param([], "overlay", id="unrestricted"),
        pytest.param(["mount"], "landlock", id="ubuntu-24.04"),
        pytest.param(["unshare", "mount"], "landlock", id="docker"),
        pytest.param(["unshare", "mount", "landlock"], "seccomp", id="docker-without-landlock"),
    ],
)
def test_a_machine_that_restricts_namespaces_still_gets_a_sandbox(job, tmp_path, denied, kind):
    assert sandbox_with(tmp_path, *denied) == kind


@has_everything
@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("setpriv"), reason="it takes root, and setpriv")
def test_a_user_namespace_is_used_unless_the_job_writes_to_another_groups_files(job, tmp_path):
    unprivileged = ["setpriv", "--bounding-set=-sys_admin"]
    assert sandbox_with(tmp_path, prefix=unprivileged) == "overlay"
    os.chown(job / "result", -1, 4321)
    assert sandbox_with(tmp_path, prefix=unprivileged) == "landlock"


@has_everything
@pytest.mark.skipif(os.geteuid() != 0, reason="it takes root")
def test_a_working_directory_with_a_volume_mounted_in_it_can_be_written(job, tmp_path):
    (job / "data").mkdir()
    mounting = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs data "$0" && exec "$@"', job / "data"]
    assert sandbox_with(tmp_path, prefix=mounting) == "overlay"


def test_with_no_sandbox_it_refuses_and_says_how_to_go_on(tmp_path, monkeypatch):
    monkeypatch.setattr(landlock, "kernel_abi", lambda: 0)
    with pytest.raises(InputError, match=r"landlock: the kernel has no Landlock.*--sandbox none"):
        choose("landlock", tmp_path)
    assert run_copy(choose("none", tmp_path), tmp_path, tmp_path / "log", "-c", "print(1)") == "1\n"


@pytest.mark.parametrize(("column", "header"), [(0, "x86_64-linux-gnu/asm/unistd_64.h"), (1, "asm-generic/unistd.h")])
def test_the_system_calls_have_the_numbers_in_the_kernels_headers(column, header):
    path = Path("/usr/include", header)
    if not path.exists():
        pytest.skip(f"{path} is not installed")
    defined = {
        name: int(number) for name, number in re.findall(r"#define __NR(?:3264)?_(\w+)\s+(\d+)", path.read_text())
    }
    known = {name: row[column] for name, row in syscalls.TABLE.items() if name in defined}
    assert len(known) > 35 and known == {name: defined[name] for name in known}
