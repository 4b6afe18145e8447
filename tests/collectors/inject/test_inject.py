"""Injection into real interpreters, which must never notice."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.injection import kill_injector_after
from tests.processes import eventually, interpreters, pyenv, script, started
from tfscope.collectors.inject import STEPS, Declined, inject, ptrace, stub, unsupported_machine
from tfscope.collectors.inject.safe_point import is_safe
from tfscope.collectors.inject.target import _check_status, inspect_target
from tfscope.collectors.probe.cgroup import read_text

pytestmark = pytest.mark.skipif(bool(unsupported_machine()), reason=unsupported_machine() or "")

SLEEPY = "import time\nprint()\nwhile True: time.sleep(0.01)"
SAY = "import os;os.write(1,b'%s\\n')"


@pytest.mark.parametrize("python", interpreters())
def test_a_busy_interpreter_runs_each_request_once_and_keeps_its_globals(tmp_path, python):
    source = """
        import select, sys
        print()
        while not select.select([sys.stdin], [], [], 0)[0]: sorted(str(n) for n in range(20000))
        print([name for name in dir() if name[0] != "_"])
    """
    with script(tmp_path, source, python=python) as job:
        job.stdout.readline()
        for word in ("one", "two"):
            inject(job.pid, SAY % word, timeout_s=30)
            assert job.stdout.readline() == word + "\n"
        assert (job.communicate("\n")[0], job.returncode) == ("['select', 'sys']\n", 0)


def test_a_request_runs_even_in_a_frame_that_has_no_builtins(tmp_path):
    """As the frame of a namedtuple's `__new__` has none."""
    source = (
        'import time\nexec("say()\\nwhile 1: sleep(0.01)", {"__builtins__": {}, "say": print, "sleep": time.sleep})'
    )
    with script(tmp_path, source) as job:
        job.stdout.readline()
        inject(job.pid, f"open({str(tmp_path / 'ran')!r}, 'w').close()", timeout_s=30)
        eventually((tmp_path / "ran").exists)


def test_the_listing_is_what_an_assembler_makes_of_it(tmp_path):
    if not (shutil.which("as") and shutil.which("objcopy")):
        pytest.skip("no assembler")
    names = [*stub.PYTHON_FUNCTIONS, stub.ERRNO_FUNCTION, "callback", *stub._TEXTS]
    addresses = {name: 0x7F00_0000_0000 + n for n, name in enumerate([*names, "payload"])}
    listing = stub.detour(addresses) + stub.callback(addresses)
    (tmp_path / "stub.s").write_text(".intel_syntax noprefix\n" + "".join(text + "\n" for _, text in listing))
    subprocess.run(["as", "stub.s", "-o", "stub.o"], cwd=tmp_path, check=True)
    subprocess.run(["objcopy", "-O", "binary", "-j", ".text", "stub.o", "stub.bin"], cwd=tmp_path, check=True)
    assert (tmp_path / "stub.bin").read_bytes() == stub.assembled(listing)


def test_registers_flags_the_red_zone_and_errno_come_back_untouched(tmp_path):
    if not shutil.which("cc"):
        pytest.skip("no C compiler")
    library = tmp_path / "spin.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("spin.c")], check=True)
    source = f"""
        import ctypes, sys, threading
        spin = ctypes.CDLL({str(library)!r})
        threading.Thread(target=lambda: (print(), input(), spin.finish())).start()
        print("damage", spin.spin(), file=sys.stderr)
    """
    with script(tmp_path, source, stderr=subprocess.PIPE) as job:
        job.stdout.readline()
        for _ in range(8):
            inject(job.pid, "pass", timeout_s=30)
        assert job.communicate("\n")[1] == "damage 0\n"


def test_interrupted_system_calls_carry_on_and_a_late_request_runs_once(tmp_path):
    source = """
        import ctypes, os, time
        libc = ctypes.PyDLL(None)
        print()
        start = time.monotonic(); slept = libc.usleep(3_000_000), time.monotonic() - start >= 3
        data = ctypes.create_string_buffer(8); print(slept); size = libc.read(0, data, 8)
        while not os.path.exists("ran"): time.sleep(0.01)
        time.sleep(0.2); print(size, data.value, open("ran").read())
    """
    with script(tmp_path, source, cwd=tmp_path) as job:
        job.stdout.readline()
        inject(job.pid, "pass", timeout_s=30)
        assert job.stdout.readline() == "(0, True)\n"
        eventually(lambda: read_text(f"/proc/{job.pid}/syscall").startswith("0 "))
        for _ in range(2):
            inject(job.pid, "open('ran','a').write('x')", timeout_s=30)
        assert job.communicate("abc")[0] == "3 b'abc' x\n"


def test_a_job_under_signals_survives_the_injectors_death_after_every_step(tmp_path):
    source = """
        import json, os, select, signal, sys
        import numpy as np
        rng, caught, wrong = np.random.default_rng(0), [], 0
        matrix = rng.random((60, 60)); expected = matrix @ matrix
        signal.signal(signal.SIGALRM, lambda *_: caught.append(1)); signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
        print()
        while not select.select([sys.stdin], [], [], 0)[0]:
            wrong += sum(not np.array_equal(matrix @ matrix, expected) for _ in range(50))
        signal.setitimer(signal.ITIMER_REAL, 0); print(json.dumps([wrong, len(caught)]))
    """
    ran = tmp_path / "ran"
    ran.touch()
    with script(tmp_path, source, env={"OPENBLAS_NUM_THREADS": "1"}) as job:
        job.stdout.readline()
        for step in STEPS * 2:
            size = len(ran.read_text())
            kill_injector_after(step, job.pid, f"open({str(ran)!r},'a').write({step + ','!r})")
            if step == "committed":
                eventually(lambda size=size: len(ran.read_text()) > size)
        wrong, caught = json.loads(job.communicate("\n")[0])
    assert (wrong, caught > 0, job.returncode, ran.read_text()) == (0, True, 0, "committed,committed,")


def test_no_signal_is_lost_when_the_injector_dies_holding_it(tmp_path):
    source = "import signal, time\nsignal.signal(signal.SIGUSR1, lambda *_: print('got'))\nprint()\ntime.sleep(99)"
    with script(tmp_path, source) as job:
        job.stdout.readline()
        kill_injector_after("stopped", job.pid, "pass", signal_when_seized=signal.SIGUSR1)
        assert job.stdout.readline() == "got\n"


def test_ctrl_c_reaches_the_job_whatever_the_source_catches(tmp_path):
    source = "import time\ntry:\n    print()\n    while True: time.sleep(0.01)\nexcept KeyboardInterrupt: print('stop')"
    with script(tmp_path, source, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as job:
        job.stdout.readline()
        inject(job.pid, "import os,time\ntry:os.kill(os.getpid(),2);time.sleep(9)\nexcept BaseException:pass")
        assert job.stdout.readline() == "stop\n"


def test_a_source_that_raises_does_not_end_the_job(tmp_path):
    with script(tmp_path, SLEEPY, stderr=subprocess.PIPE) as job:
        job.stdout.readline()
        inject(job.pid, "this is not Python")
        assert "thread" in job.stderr.readline()
        inject(job.pid, SAY % "alive")
        assert job.stdout.readline() == "alive\n"


def test_code_that_may_hold_the_pending_call_lock_is_no_safe_place(tmp_path):
    with script(tmp_path, SLEEPY) as job:
        job.stdout.readline()
        with open(f"/proc/{job.pid}/mem", "rb") as file:
            memory = ptrace.Memory(file.fileno())
            target = inspect_target(job.pid, memory)

            def safe(rip, rsp=target.stack[-4096]):
                return is_safe(target, ptrace.Registers(rip=rip, rsp=rsp, orig_rax=-1), memory)

            assert safe(target.functions["PyDict_GetItemString"])
            assert not safe(target.functions["PyDict_GetItemString"], rsp=4096)
            assert not safe(target.functions["Py_AddPendingCall"])
            assert not safe(target.functions[stub.ERRNO_FUNCTION])
            assert not any(safe(gap.start) for gap in target.gaps)


def test_a_suspended_job_is_declined_and_stays_suspended(tmp_path):
    with script(tmp_path, SLEEPY) as job:
        job.stdout.readline()
        job.send_signal(signal.SIGSTOP)
        eventually(lambda: "T (stopped)" in read_text(f"/proc/{job.pid}/status"))
        with pytest.raises(Declined, match="suspended"):
            inject(job.pid, "pass")
        eventually(lambda: "T (stopped)" in read_text(f"/proc/{job.pid}/status"))


def test_what_is_not_a_live_python_is_declined():
    with started("cat") as job:
        with pytest.raises(Declined, match="no CPython"):
            inject(job.pid, "pass")
        assert job.communicate("still here")[0] == "still here"
    with pytest.raises(Declined, match="ended"):
        inject(job.pid, "pass")


@pytest.mark.parametrize("python", pyenv("2.7.*", "3.6.*"))
def test_a_python_too_old_for_the_probe_is_declined(tmp_path, python):
    with script(tmp_path, SLEEPY, python=python) as job:
        job.stdout.readline()
        with pytest.raises(Declined, match=r"older than 3\.7"):
            inject(job.pid, "pass")


@pytest.mark.parametrize(
    ("status", "reason"), [("x86_Thread_features:\tshstk wrss\n", "shadow stack"), ("TracerPid:\t42\n", "process 42")]
)
def test_a_shadow_stack_or_a_debugger_is_declined(status, reason):
    with pytest.raises(Declined, match=reason):
        _check_status("Name:\tpython\n" + status)
