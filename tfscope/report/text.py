"""How figures and users' text are written, wherever a report is shown."""

from __future__ import annotations

import math
import time
import unicodedata

# An op's name is shortened to this many characters in a sentence or a table. The JSON has all of it.
MAX_OP_NAME = 64
# The zero-width non-joiner and joiner, which Persian and Indic scripts and emoji need.
_JOINERS = "\u200c\u200d"


def printable(text: str) -> str:
    """One line that a terminal will not act on: control characters are spelled out."""
    if text.isprintable():
        return text
    return "".join(map(_spelled_out, text))


def _spelled_out(character: str) -> str:
    is_space = unicodedata.category(character) == "Zs"
    if character.isprintable() or is_space or character in _JOINERS:
        return character
    return ascii(character)[1:-1]


def duration(seconds: float) -> str:
    """`42.1 ms`, `17.9 s`, `35 min`, `2.5 h`."""
    size = abs(seconds)
    if size == 0:
        return "0 s"
    if size < 1e-4:
        return f"{seconds * 1e6:.1f} µs"
    if size < 0.9995:
        return f"{seconds * 1e3:.3g} ms"
    if size < 300:
        return f"{seconds:.1f} s"
    if size < 570:
        return f"{seconds / 60:.1f}".removesuffix(".0") + " min"
    return f"{seconds / 60:.0f} min" if size < 7200 else f"{seconds / 3600:.1f} h"


def becomes(before_s: float, after_s: float) -> str:
    """`5.3 min becomes 4.9 min`. Two times that are compared have one unit, unless they are far apart."""
    texts = [duration(before_s), duration(after_s)]
    if any(each.endswith("min") for each in texts):
        texts = [f"{s / 60:.1f} min" if 60 <= s < 300 else duration(s) for s in (before_s, after_s)]
    return " becomes ".join(texts)


def percent_up(share: float) -> str:
    """For an upper bound, which rounding must not lower."""
    return f"{math.ceil(round(100 * share, 6))}%"


def counted(number: float, noun: str) -> str:
    """`1 step`, `4,800 steps`."""
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def size(count: float) -> str:
    """`340 MB`, `1.5 GB`."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if abs(count) >= scale:
            return f"{count / scale:.1f} {unit}" if abs(count) < 10 * scale else f"{count / scale:,.0f} {unit}"
    return f"{count:.0f} B"


def clock(unix_s: float) -> str:
    """In local time."""
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(unix_s))


def flops(count: float) -> str:
    """`1.23 GFLOP`."""
    power = sum(count >= 999.5 * 1000**each for each in range(6))
    return f"{count / 1000**power:.3g} {('', 'k', 'M', 'G', 'T', 'P', 'E')[power]}FLOP"


def is_dated(time_ns: int) -> bool:
    """Whether it is a time of day. Data with no clock counts from zero."""
    return time_ns > 10**18


def tail(name: str, width: int) -> str:
    """For names whose end tells more than their start: scoped ops, paths, and `file.py:25`."""
    return name if len(name) <= width else "…" + name[len(name) - width + 1 :]


def scoped(name: str, width: int = MAX_OP_NAME) -> str:
    """An op's name. Its type and outer scopes go first, so that its layer, itself and its being a gradient stay."""
    if len(name) <= width or "/" not in name:
        return tail(name, width)
    scopes = name.rpartition(":")[0].split("/") if ":" in name.rpartition("/")[2] else name.split("/")
    mark = "grad…/" if any(scope in ("gradient_tape", "gradients") for scope in scopes) else "…/"
    # TensorFlow's ops, and the scopes that their gradients add, are capitalised.
    layer = max((at for at, scope in enumerate(scopes[:-1]) if scope[:1].islower()), default=0)
    mark *= layer > 0
    least = f"{mark}{scopes[layer]}/{scopes[-1]}"
    forms = ["/".join(scopes), *(mark + "/".join(scopes[first:]) for first in range(1, layer + 1)), least]
    return next((form for form in forms if len(form) <= width), least[: max(width - 1, 0)] + "…")
