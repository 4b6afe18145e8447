"""Let a copy reach the sockets that its own processes listen on, and no others."""

from __future__ import annotations

import contextlib
import errno
import glob
import ipaddress
import os
import socket
import struct
from collections.abc import Callable, Iterator

from tfscope.trials.warden import file_calls, processes
from tfscope.trials.warden.plan import Plan
from tfscope.trials.warden.refusals import Refused
from tfscope.trials.warden.seccomp import NOTIFY, Call, Rule

# The filter lets `sendmsg` through with exactly these flags. That is how its listener gets to the supervisor.
UNFILTERED_FLAGS = int(socket.MSG_DONTROUTE | socket.MSG_CONFIRM | socket.MSG_NOSIGNAL)
RULES = [
    Rule("connect", NOTIFY),
    Rule("bind", NOTIFY),
    Rule("sendto", NOTIFY, argument=5, unless_equal=0),
    Rule("sendmsg", NOTIFY, argument=2, unless_equal=UNFILTERED_FLAGS),
    Rule("sendmmsg", NOTIFY),
]
# These only look up users and groups, which a job on a cluster cannot do without them.
_NAME_SERVICES = ("/var/run/nscd/socket", "/var/lib/sss/pipes/nss", "/run/systemd/userdb/*")
_MESSAGE_BYTES, _LONGEST_ADDRESS = 64, 128


def reachable_paths(network: bool) -> set[str]:
    """Return the real sockets that a copy may use."""
    paths = [path for pattern in _NAME_SERVICES for path in glob.glob(pattern)]
    if network:
        paths += [path for _, path in _unix_sockets() if path.startswith("/") and os.path.exists(path)]
    return set(map(os.path.realpath, paths))


class Sockets:
    def __init__(self, plan: Plan, before_binding: Callable[[Call, str], None]) -> None:
        """`before_binding` is told of a path at which the job is about to make a socket."""
        self._plan, self._before_binding = plan, before_binding
        self._name_services = reachable_paths(network=False)

    def decide(self, call: Call) -> None:
        for address in _addresses(call):
            family = int.from_bytes(address[:2], "little")
            if family == socket.AF_UNIX:
                self._check_unix(call, os.fsdecode(address[2:]))
            elif self._plan.network or family in (socket.AF_UNSPEC, socket.AF_NETLINK):
                continue
            elif family in (socket.AF_INET, socket.AF_INET6):
                self._check_internet(call, family, address)
            else:
                raise Refused(errno.ENETUNREACH, f"use a socket of family {family}", is_network=True)

    def _check_unix(self, call: Call, name: str) -> None:
        is_abstract = name.startswith("\0") or not name
        name = name.replace("\0", "@") if is_abstract else name.partition("\0")[0]
        if call.name == "bind":
            if not is_abstract:
                self._before_binding(call, name)
            return
        path = name if is_abstract else file_calls.resolve(call.thread, file_calls.AT_FDCWD, name, follow=True)
        if path in self._name_services or not (is_abstract or os.path.exists(path)):
            return
        own = _own_socket_inodes()
        for inode, bound in _unix_sockets():
            if inode in own and (bound == name or (bound.startswith("/") and os.path.realpath(bound) == path)):
                return
        raise Refused(errno.ECONNREFUSED, f"reach the server at {name}", name, is_network=True)

    def _check_internet(self, call: Call, family: int, address: bytes) -> None:
        port = int.from_bytes(address[2:4], "big")
        host = socket.inet_ntop(family, address[4:8] if family == socket.AF_INET else address[8:24])
        if call.name == "bind":
            # On the machine's own network, a well-known port could be the real job's, or one that it will want.
            if port and not self._plan.has_namespaces and port not in _ephemeral_ports():
                raise Refused(errno.EADDRINUSE, f"listen on port {port}", is_network=True)
            return
        action = "look up a host's name" if port == 53 else f"reach the server at {host} port {port}"
        if not _is_local(family, host):
            raise Refused(errno.ENETUNREACH, action, is_network=True)
        if not _inodes_on_port(port) & _own_socket_inodes():
            raise Refused(errno.ECONNREFUSED, action, is_network=True)


def _addresses(call: Call) -> Iterator[bytes]:
    if call.name in ("connect", "bind"):
        places = [call.arguments[1:3]]
    elif call.name == "sendto":
        places = [call.arguments[4:6]]
    else:
        count = call.integer(2) if call.name == "sendmmsg" else 1
        starts = (call.arguments[1] + _MESSAGE_BYTES * number for number in range(count))
        places = [struct.unpack("=QI", call.memory(start, 12)) for start in starts]
    for pointer, size in places:
        if pointer and size & 0xFFFFFFFF:
            yield call.memory(pointer, min(size & 0xFFFFFFFF, _LONGEST_ADDRESS))


def _is_local(family: int, host: str) -> bool:
    if ipaddress.ip_address(host.removeprefix("::ffff:")).is_multicast or host.endswith(".255"):
        return False  # one can bind to a multicast or broadcast address too
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as handle:
            handle.bind((host, 0))
    except OSError:
        return False
    return True


def _ephemeral_ports() -> range:
    with open("/proc/sys/net/ipv4/ip_local_port_range", encoding="ascii") as file:
        first, last = map(int, file.read().split())
    return range(first, last + 1)


def _table(name: str) -> list[str]:
    try:
        with open(f"/proc/self/net/{name}", "rb") as file:
            return os.fsdecode(file.read()).split("\n")[1:-1]
    except FileNotFoundError:
        return []


def _unix_sockets() -> list[tuple[str, str]]:
    """Return the inode and the name of each socket that has a name."""
    rows = (line.split(maxsplit=7) for line in _table("unix"))
    return [(row[6], row[7]) for row in rows if len(row) == 8]


def _inodes_on_port(port: int) -> set[str]:
    rows = (line.split() for name in ("tcp", "tcp6", "udp", "udp6") for line in _table(name))
    return {row[9] for row in rows if int(row[1].rpartition(":")[2], 16) == port}


def _own_socket_inodes() -> set[str]:
    inodes = set()
    for pid in processes.descendants():
        for link in glob.glob(f"/proc/{pid}/fd/*"):
            with contextlib.suppress(OSError):
                if (target := os.readlink(link)).startswith("socket:["):
                    inodes.add(target[len("socket:[") : -1])
    return inodes
