"""Install a seccomp filter, and answer the system calls that it holds up."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import struct
from collections.abc import Iterable
from dataclasses import dataclass

from tfscope.trials.warden import syscalls
from tfscope.trials.warden.linux import libc

ALLOW, NOTIFY = 0x7FFF0000, 0x7FC00000
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 1 << 3, 1 << 5
_RECEIVE, _SEND, _ADD_DESCRIPTOR, _CONTINUE = 0xC0502100, 0xC0182101, 0x40182103, 1
_NOTIFICATION = struct.Struct("=QII iIQ6Q")
_LONGEST_PATH = 4096

Instruction = tuple[int, int, int, int]


def answer(error: int) -> int:
    """Return the action that skips a call and gives this errno. With 0, the call seems to succeed."""
    return 0x50000 | error


@dataclass(frozen=True)
class Rule:
    """The action for one system call. With no condition on its `argument`, it is always taken."""

    call: str
    action: int
    argument: int = 0
    if_any_bit: int | None = None
    and_no_bit: int = 0
    unless_equal: int | None = None
    if_one_of: tuple[int, ...] = ()

    def instructions(self) -> list[Instruction]:
        low_half = _ARGUMENTS_AT + 8 * self.argument
        act, allow = (_RETURN, 0, 0, self.action), (_RETURN, 0, 0, ALLOW)
        if self.if_any_bit is not None:
            tests = [(_IF_ANY_BIT, 0, 2, self.if_any_bit), (_IF_ANY_BIT, 1, 0, self.and_no_bit)]
            return [(_LOAD, 0, 0, low_half), *tests, act, allow]
        if self.unless_equal is not None:
            return [(_LOAD, 0, 0, low_half), (_IF_EQUAL, 1, 0, self.unless_equal), act, allow]
        if self.if_one_of:
            tests = [(_IF_EQUAL, len(self.if_one_of) - at, 0, value) for at, value in enumerate(self.if_one_of)]
            return [(_LOAD, 0, 0, low_half), *tests, allow, act]
        return [act]


def install(rules: Iterable[Rule], with_listener: bool) -> int:
    """Filter this thread and all that it starts, by each call's first rule. Return the listener, if there is one."""
    program = [
        (_LOAD, 0, 0, _ARCHITECTURE_AT),
        (_IF_EQUAL, 1, 0, syscalls.ARCHITECTURE),
        (_RETURN, 0, 0, answer(errno.ENOSYS)),
        (_LOAD, 0, 0, _NUMBER_AT),
    ]
    for rule in rules:
        if rule.call in syscalls.NUMBERS:
            body = rule.instructions()
            program += [(_IF_EQUAL, 0, len(body), syscalls.NUMBERS[rule.call]), *body]
    program.append((_RETURN, 0, 0, ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    description = struct.pack("HP", len(program), ctypes.addressof(code))

    def load(flags: int) -> int:
        return libc("syscall", syscalls.NUMBERS["seccomp"], _SET_MODE_FILTER, flags, description)

    if not with_listener:
        return load(0)
    try:
        return load(_NEW_LISTENER | _WAIT_KILLABLE)  # so that a signal cannot make a call run twice
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return load(_NEW_LISTENER)  # before Linux 5.19


@dataclass(frozen=True)
class Call:
    """A system call of the job's, which waits for its answer."""

    listener: int
    id: int
    thread: int
    name: str
    arguments: tuple[int, ...]

    def integer(self, position: int) -> int:
        """Return an argument that is a C `int`."""
        return ctypes.c_int(self.arguments[position]).value

    def memory(self, address: int, size: int) -> bytes:
        with open(f"/proc/{self.thread}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)

    def write(self, address: int, data: bytes) -> None:
        with open(f"/proc/{self.thread}/mem", "r+b", buffering=0) as memory:
            os.pwrite(memory.fileno(), data, address)

    def text(self, position: int) -> str:
        """Return an argument that is a C string. A null pointer reads as empty."""
        address = self.arguments[position]
        return os.fsdecode(self.memory(address, _LONGEST_PATH).partition(b"\0")[0]) if address else ""

    def give(self, descriptor: int, close_on_exec: bool) -> int:
        """Hand the job a copy of a descriptor, and return the number that it has there."""
        request = bytearray(struct.pack("=QIIII", self.id, 0, descriptor, 0, os.O_CLOEXEC if close_on_exec else 0))
        return fcntl.ioctl(self.listener, _ADD_DESCRIPTOR, request)

    def let_through(self) -> None:
        self._send(0, 0, _CONTINUE)

    def finish(self, value: int = 0, error: int = 0) -> None:
        self._send(value, -error, 0)

    def _send(self, value: int, error: int, flags: int) -> None:
        try:
            fcntl.ioctl(self.listener, _SEND, bytearray(struct.pack("=QqiI", self.id, value, error, flags)))
        except FileNotFoundError:  # the thread has been killed or interrupted meanwhile
            return


def receive(listener: int) -> Call:
    """Wait for the next call. Raises FileNotFoundError if it was withdrawn."""
    buffer = bytearray(_NOTIFICATION.size)
    fcntl.ioctl(listener, _RECEIVE, buffer)
    identity, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(buffer)
    return Call(listener, identity, thread, syscalls.NAMES[number], tuple(arguments))
