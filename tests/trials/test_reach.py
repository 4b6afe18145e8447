"""A copy reaches its own sockets and processes, and no others."""

import contextlib
import os
import select
import socket
import subprocess
import sys
import tempfile
import uuid
from dataclasses import replace

import pytest

from tests.processes import started
from tests.sandboxes import EVERY_SANDBOX, SUPERVISED, listening, run_copy

pytestmark = pytest.mark.slow

# Through the C library, as a database's client does.
CALLS_SERVERS = """
import ctypes, socket, struct, sys
from socket import AF_INET, AF_UNIX, SOCK_DGRAM, SOCK_STREAM
libc, (tcp, udp, stream, datagram, abstract) = ctypes.CDLL(None), sys.argv[1:]
def inet(port): return struct.pack("H", AF_INET) + struct.pack("!H4B8x", int(port), 127, 0, 0, 1)
def unix(path): return struct.pack("H", AF_UNIX) + path.encode()
for family, address in ((AF_INET, inet(tcp)), (AF_UNIX, unix(stream)), (AF_UNIX, unix("\\0" + abstract))):
    libc.connect(libc.socket(family, SOCK_STREAM, 0), address, len(address))
for family, address in ((AF_INET, inet(udp)), (AF_UNIX, unix(datagram))):
    libc.sendto(libc.socket(family, SOCK_DGRAM, 0), b"x", 1, 0, address, len(address))
try:
    socket.socket(AF_UNIX, SOCK_DGRAM).sendmsg([b"x"], [], 0, datagram)
except OSError:
    pass
"""
CALLS_ITSELF = """
import os, socket, subprocess, sys
for family, address in ((socket.AF_INET, ("127.0.0.1", 0)), (socket.AF_UNIX, "own.sock"), (socket.AF_UNIX, sys.argv[1]),
                        (socket.AF_UNIX, "\\0own-%s" % os.urandom(4).hex())):
    server = socket.socket(family)
    server.bind(address), server.listen()
    call = f"import socket; s = socket.socket({int(family)}); s.connect({server.getsockname()!r}); s.send(b'hi')"
    subprocess.run([sys.executable, "-c", call], check=True)
    print(server.accept()[0].recv(2).decode())
"""
SIGNALS_OTHERS = """
import contextlib, ctypes, os, signal, subprocess, sys
pid = int(sys.argv[1])
for harm in (lambda: os.kill(pid, 15), lambda: os.killpg(pid, 15), lambda: subprocess.run(f"kill {pid}", shell=True),
             lambda: signal.pidfd_send_signal(os.pidfd_open(pid), 15), lambda: os.setpriority(os.PRIO_PROCESS, pid, 19),
             lambda: ctypes.CDLL(None).sigqueue(pid, 15, 0)):
    with contextlib.suppress(OSError):
        harm()
"""


@contextlib.contextmanager
def receiving(family, address):
    with socket.socket(family, socket.SOCK_DGRAM) as server:
        server.bind(address)
        yield server.getsockname(), lambda: bool(select.select([server], [], [], 0)[0])


@pytest.mark.parametrize("network", [False, True])
@pytest.mark.parametrize("sandbox", EVERY_SANDBOX)
def test_a_local_server_hears_from_a_copy_only_when_that_is_allowed(sandbox, network, tmp_path):
    name = uuid.uuid4().hex
    with (
        listening() as ((_, tcp), by_tcp),
        receiving(socket.AF_INET, ("127.0.0.1", 0)) as ((_, udp), by_udp),
        listening(socket.AF_UNIX, str(tmp_path / "s")) as (stream, by_stream),
        receiving(socket.AF_UNIX, str(tmp_path / "d")) as (datagram, by_datagram),
        listening(socket.AF_UNIX, "\0" + name) as (_, by_name),
    ):
        arguments = "-c", CALLS_SERVERS, tcp, udp, stream, datagram, name
        run_copy(replace(sandbox, network=network), tmp_path, tmp_path / "log", *arguments)
        assert [heard() for heard in (by_tcp, by_udp, by_stream, by_datagram, by_name)] == [network] * 5


@pytest.mark.parametrize("sandbox", SUPERVISED)
def test_a_copys_processes_reach_one_another_over_loopback_as_nccl_does(run):
    with tempfile.TemporaryDirectory() as short:  # a socket's path can be only 107 bytes long
        assert run("-c", CALLS_ITSELF, f"{short}/new.sock").split() == ["hi"] * 4


@pytest.mark.parametrize("sandbox", SUPERVISED)
def test_a_copy_takes_no_calls_that_are_meant_for_the_real_job(run):
    job = """import socket, sys
server = socket.socket()
server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
try:
    server.bind(("127.0.0.1", int(sys.argv[1])))
except OSError:
    sys.exit()
print([line for line in open("/proc/self/net/tcp") if sys.argv[2] in line.split()[9]])"""
    with socket.socket() as real:
        real.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        real.bind(("127.0.0.1", 16009))
        real.listen()
        assert run("-c", job, 16009, os.fstat(real.fileno()).st_ino) in ("", "[]\n")


@pytest.mark.parametrize("sandbox", EVERY_SANDBOX)
def test_a_copy_cannot_end_the_process_in_a_pid_file(run):
    with started(sys.executable, "-c", "print(input())", start_new_session=True) as earlier_run:
        run("-c", SIGNALS_OTHERS, earlier_run.pid)
        assert os.getpriority(os.PRIO_PROCESS, earlier_run.pid) == os.getpriority(os.PRIO_PROCESS, 0)
        assert earlier_run.communicate("alive\n")[0] == "alive\n"


@pytest.mark.parametrize("sandbox", SUPERVISED)
def test_a_copy_can_signal_itself_and_its_workers(run):
    job = """import os, signal, subprocess
signal.signal(signal.SIGUSR1, lambda *_: print("signalled"))
os.kill(os.getpid(), signal.SIGUSR1), os.kill(os.getppid(), 0)
one, group = subprocess.Popen(["sleep", "60"]), subprocess.Popen(["sleep", "60"], start_new_session=True)
one.terminate(), os.killpg(group.pid, 9)
print(one.wait(), group.wait())"""
    assert run("-c", job).split() == ["signalled", "-15", "-9"]


@pytest.mark.parametrize("sandbox", EVERY_SANDBOX)
def test_a_copy_makes_no_system_v_memory_that_outlives_it(run):
    key = 0x7F5C0000 + os.getpid() % 0xFFFF
    run("-c", f"import ctypes; ctypes.CDLL(None).shmget({key}, 4096, 0o1600)")
    assert subprocess.run(["ipcrm", "-M", str(key)], capture_output=True).returncode != 0
