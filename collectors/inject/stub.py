"""The x86-64 code that is written into the job.

For one job and one gap it is always the same bytes, so writing it again cannot hurt a thread that is inside it. Only
the payload after it changes, and that carries a checksum.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

MAGIC = b"tfscope\0"
# A function may keep data this far below the stack pointer.
RED_ZONE_BYTES = 128
PYTHON_FUNCTIONS = (
    "Py_IsInitialized",
    "Py_AddPendingCall",
    "PyImport_AddModule",
    "PyModule_GetDict",
    "PyDict_GetItemString",
    "PyObject_CallFunction",
    "Py_DecRef",
)
ERRNO_FUNCTION = "__errno_location"
_MODULUS = 2**61 - 1
# All that runs on the job's main thread. It catches nothing else, so that what a signal handler raises meanwhile,
# KeyboardInterrupt above all, reaches the job.
_BOOTSTRAP = f"""import _thread
n,_,s=s.partition(b' ')
if n==b'%d'%(int.from_bytes(s,'big')%{_MODULUS}):
 try:_thread.start_new_thread(exec,(s,{{}}))
 except RuntimeError:pass"""
_TEXTS = {"format": "s{sysO}", "bootstrap": _BOOTSTRAP, **{n: n for n in ("exec", "s", "builtins", "__builtins__")}}

Listing = list[tuple[str, str]]
"""Machine code in hexadecimal, beside the instructions that it encodes."""


@dataclass(frozen=True)
class Stub:
    start: int
    entry: int
    fixed: bytes
    payload: bytes


def sealed(source: str) -> bytes:
    """The payload for `source`. The job may read it while a later attach rewrites it, and then ignores it."""
    data = source.encode()
    return b"%d %s" % (int.from_bytes(data, "big") % _MODULUS, data)


def build(gap: range, functions: Mapping[str, int], payload: bytes) -> Stub | None:
    """The stub for a gap of unused executable memory, or None if it does not fit."""
    data, addresses = MAGIC, dict(functions)
    for name, text in _TEXTS.items():
        addresses[name] = gap.start + len(data)
        data += text.encode() + b"\0"
    addresses |= {"callback": gap.start + len(data), "payload": 0}
    entry = addresses["callback"] + len(assembled(callback(addresses)))
    addresses["payload"] = entry + len(assembled(detour(addresses)))
    fixed = data + assembled(callback(addresses) + detour(addresses))
    room = len(gap) - len(fixed)
    return Stub(gap.start, entry, fixed, payload.ljust(room, b"\0")) if len(payload) < room else None


def assembled(listing: Listing) -> bytes:
    return bytes.fromhex("".join(code for code, _ in listing))


def _load(register: str, value: int) -> tuple[str, str]:
    opcodes = {"rcx": "48b9", "rdx": "48ba", "rsi": "48be", "rdi": "48bf", "r8": "49b8", "r9": "49b9", "r11": "49bb"}
    return opcodes[register] + value.to_bytes(8, "little").hex(), f"movabs {register}, {value:#x}"


def _call(function: int) -> Listing:
    return [_load("r11", function), ("41ffd3", "call r11")]


def _unless_zero(listing: Listing) -> Listing:
    size = len(assembled(listing))
    code = f"74{size:02x}" if size < 128 else "0f84" + size.to_bytes(4, "little").hex()
    return [(code, f"jz .+{size + len(code) // 2}"), *listing]


def detour(at: Mapping[str, int]) -> Listing:
    """Queues the callback and returns to where the thread was, with every register, flag and errno as they were."""
    vector_state = [("b8e7000800", "mov eax, 0x800e7"), ("31d2", "xor edx, edx")]  # x87, SSE, AVX, AVX-512, APX
    queue = [_load("rdi", at["callback"]), ("31f6", "xor esi, esi"), *_call(at["Py_AddPendingCall"])]
    return [
        ("9c fc", "pushfq; cld"),
        ("50 51 52 56 57", "push rax; push rcx; push rdx; push rsi; push rdi"),
        ("4150 4151 4152 4153", "push r8; push r9; push r10; push r11"),
        ("53 4154 55 4889e5", "push rbx; push r12; push rbp; mov rbp, rsp"),
        ("4881ec00100000 4883e4c0", "sub rsp, 4096; and rsp, -64"),
        ("488dbc2400020000 b908000000", "lea rdi, [rsp + 512]; mov ecx, 8"),
        ("31c0 f348ab", "xor eax, eax; rep stosq"),  # xrstor needs a clean header
        *vector_state,
        ("480fae2424", "xsave64 [rsp]"),
        *_call(at[ERRNO_FUNCTION]),
        ("4889c3 448b23", "mov rbx, rax; mov r12d, [rbx]"),
        *_call(at["Py_IsInitialized"]),  # a job that is exiting has no interpreter to queue on
        ("85c0", "test eax, eax"),
        *_unless_zero(queue),
        ("448923", "mov [rbx], r12d"),
        *vector_state,
        ("480fae2c24", "xrstor64 [rsp]"),
        ("4889ec 5d 415c 5b", "mov rsp, rbp; pop rbp; pop r12; pop rbx"),
        ("415b 415a 4159 4158", "pop r11; pop r10; pop r9; pop r8"),
        ("5f 5e 5a 59 58", "pop rdi; pop rsi; pop rdx; pop rcx; pop rax"),
        ("9d c28000", f"popfq; ret {RED_ZONE_BYTES}"),
    ]


def callback(at: Mapping[str, int]) -> Listing:
    """The pending call: `exec(bootstrap, {"s": payload})`. It returns -1, with the exception set, if that raises.

    The builtins are not taken from the frame that is interrupted: a namedtuple's `__new__`, for one, has none.
    """
    run = [
        ("4889c7", "mov rdi, rax"),
        _load("rsi", at["format"]),
        _load("rdx", at["bootstrap"]),
        _load("rcx", at["s"]),
        _load("r8", at["payload"]),
        _load("r9", at["__builtins__"]),
        ("53 53 31c0", "push rbx; push rbx; xor eax, eax"),  # twice, to keep the stack aligned
        *_call(at["PyObject_CallFunction"]),
        ("5b 5b 4889c3 4889c7", "pop rbx; pop rbx; mov rbx, rax; mov rdi, rax"),
        *_call(at["Py_DecRef"]),
        ("4883fb01 19c0", "cmp rbx, 1; sbb eax, eax"),
    ]
    find = [
        ("4889c7", "mov rdi, rax"),
        *_call(at["PyModule_GetDict"]),
        ("4889c3 4889c7", "mov rbx, rax; mov rdi, rax"),
        _load("rsi", at["exec"]),
        *_call(at["PyDict_GetItemString"]),
        ("4885c0", "test rax, rax"),
        *_unless_zero(run),
    ]
    return [
        ("f30f1efa 53", "endbr64; push rbx"),
        _load("rdi", at["builtins"]),
        *_call(at["PyImport_AddModule"]),
        ("4885c0", "test rax, rax"),
        *_unless_zero(find),
        ("5b c3", "pop rbx; ret"),
    ]
