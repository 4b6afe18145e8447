"""Saved data can be analysed on a laptop: those commands use nothing that only Linux has."""

import subprocess
import sys

import pytest

from tests.screens import FROZEN

pytestmark = pytest.mark.slow

WITHOUT_LINUX = """
import atexit, os, sys
del os.sched_getaffinity
touched = []
def note(name, what):
    if name == "open" and str(what[0]).startswith(("/proc", "/sys")):
        touched.append(what)
sys.addaudithook(note)
live = ("tfscope.collectors.inject", "tfscope.collectors.probe", "tfscope.collectors.mailbox", "tfscope.live.")
atexit.register(lambda: print(touched + [name for name in sys.modules if name.startswith(live)]))
import tfscope.tui.app
from tfscope.cli import main
main()
"""


@pytest.mark.parametrize(
    "command", [("analyze", FROZEN), ("compare", FROZEN, FROZEN), ("export", FROZEN, "--format=html", "-o", "r.html")]
)
def test_offline_commands_and_the_ui_need_no_procfs_or_ptrace(command, tmp_path):
    done = subprocess.run([sys.executable, "-c", WITHOUT_LINUX, *command], capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "[]"), done.stderr


def test_the_doctor_needs_nothing_that_windows_lacks():
    windows = (
        "import os, signal, sys, sysconfig, typer, tfscope.cli\n"
        "sysconfig.get_config_vars()\n"
        "sys.platform = 'win32'\n"
        "del os.sysconf, os.geteuid, signal.SIGUSR1\n"
        "sys.modules.update(dict.fromkeys(['fcntl', 'resource', 'pwd', 'termios']))\n"
        "tfscope.cli.main()"
    )
    done = subprocess.run([sys.executable, "-c", windows, "doctor"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "need Linux" in done.stdout
