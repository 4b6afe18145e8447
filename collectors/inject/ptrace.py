"""The few ptrace requests that injection needs, on x86-64 Linux. Each raises OSError."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import signal
import time
from dataclasses import dataclass

_GETREGS, _SETREGS, _DETACH, _SEIZE, _INTERRUPT, _GET_RSEQ = 12, 13, 17, 0x4206, 0x4207, 0x420F
_EVENT_STOP, _WAIT_ALL = 128, 0x40000000
# What an interrupted system call leaves in rax, for the kernel to act on before the thread runs again.
_RESTART, _RESTART_BLOCK = (-512, -513, -514), -516
_SYS_RESTART_SYSCALL, _SYSCALL_BYTES = 219, 2
_REGISTERS = (
    "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi "
    "orig_rax rip cs eflags rsp ss fs_base gs_base ds es fs gs"
)


class Registers(ctypes.Structure):
    """`struct user_regs_struct`."""

    _fields_ = [(name, ctypes.c_int64) for name in _REGISTERS.split()]
    rax: int
    orig_rax: int
    rip: int
    rsp: int

    @property
    def waiting(self) -> bool:
        """Whether the thread was blocked in a system call."""
        return self.orig_rax >= 0 and self.rax in (*_RESTART, _RESTART_BLOCK, -errno.EINTR)

    def rewind_system_call(self) -> None:
        """Do what the kernel would do to restart an interrupted call, and stop it from doing that again."""
        if self.orig_rax >= 0 and self.rax in (*_RESTART, _RESTART_BLOCK):
            self.rax = _SYS_RESTART_SYSCALL if self.rax == _RESTART_BLOCK else self.orig_rax
            self.rip -= _SYSCALL_BYTES
        self.orig_rax = -1


@dataclass(frozen=True)
class Stop:
    signal: int = 0
    """A signal on its way to the job, which must be handed on."""
    job_control: bool = False


@dataclass(frozen=True)
class Memory:
    """An open /proc/PID/mem."""

    descriptor: int

    def read(self, address: int, size: int) -> bytes:
        data = os.pread(self.descriptor, size, address)
        if len(data) != size:
            raise ProcessLookupError
        return data

    def write(self, address: int, data: bytes) -> None:
        if os.pwrite(self.descriptor, data, address) != len(data):
            raise ProcessLookupError


def _request(request: int, pid: int, address: int = 0, data: int = 0) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.ptrace(*map(ctypes.c_long, (request, pid, address, data))) == -1:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))


def seize(pid: int) -> None:
    _request(_SEIZE, pid)


def interrupt(pid: int) -> None:
    _request(_INTERRUPT, pid)


def wait_for_stop(pid: int, deadline: float) -> Stop | None:
    """None if the thread has not stopped by the deadline."""
    # Without WNOWAIT the kernel forgets the signal being delivered, and our death would then lose it.
    options = os.WSTOPPED | os.WEXITED | os.WNOWAIT | os.WNOHANG | _WAIT_ALL
    while (status := os.waitid(os.P_PID, pid, options)) is None:
        if time.monotonic() > deadline:
            return None
        time.sleep(0.0001)
    if status.si_code not in (os.CLD_TRAPPED, os.CLD_STOPPED):
        raise ProcessLookupError
    event, number = divmod(status.si_status, 256)
    return Stop(job_control=number != signal.SIGTRAP) if event == _EVENT_STOP else Stop(signal=number)


def get_registers(pid: int) -> Registers:
    registers = Registers()
    _request(_GETREGS, pid, data=ctypes.addressof(registers))
    return registers


def set_registers(pid: int, registers: Registers) -> None:
    _request(_SETREGS, pid, data=ctypes.addressof(registers))


def in_restartable_sequence(pid: int, memory: Memory) -> bool:
    """Whether the thread may be in code that the kernel must abort when it is interrupted, as allocators have."""
    configuration = (ctypes.c_uint64 * 3)()
    try:
        _request(_GET_RSEQ, pid, ctypes.sizeof(configuration), ctypes.addressof(configuration))
    except OSError:  # before Linux 5.13
        return False
    return bool(configuration[0]) and any(memory.read(configuration[0] + 8, 8))


def detach(pid: int, pending_signal: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        _request(_DETACH, pid, data=pending_signal)
