"""Say why a copy failed, and whether the sandbox was the cause."""

from __future__ import annotations

import errno
import os
import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass

from tfscope.collectors.trial.layer import Layer
from tfscope.trials.sandbox import Sandbox
from tfscope.trials.warden.plan import NO_SANDBOX
from tfscope.trials.warden.refusals import Refusal

# Only the last lines of the log are taken to be about the failure.
LAST_LINES = 8
# A refusal that the error does not mention is still suspected if the copy ended this soon after it.
SUSPECT_S = 3.0
_NETWORK_ERROR = re.compile(
    r"Network is unreachable|name resolution|resolve host|Name or service not known|Connection refused|URL fetch"
    r"|ConnectionError|ConnectError|[Cc](ouldn't|ould not|annot|an't) (connect|reach)|Failed to connect"
)
_EXCEPTION = re.compile(r"[\w.]*(Error|Exception)\b")
_OVERLAY_ERRORS = (errno.EROFS, errno.EOVERFLOW, errno.EXDEV)
_NETWORK_ADVICE = "Run the job once so that it downloads what it needs, or pass --allow-network"
_OVERLAY_ADVICE = "Try --sandbox landlock"
_LIMITS_ADVICE = "See docs/tune.md#the-sandbox"


@dataclass(frozen=True)
class Ending:
    """What is known of a copy that has failed."""

    status: int
    output: str
    """The end of its log."""
    time_s: float
    """On the monotonic clock."""
    refusals: Sequence[Refusal] = ()
    layer: Layer | None = None

    @property
    def lines(self) -> list[str]:
        text = self.output.replace(self.layer.root, "") if self.layer else self.output
        return [line.strip() for line in text.splitlines() if line.strip()]

    @property
    def was_killed(self) -> bool:
        return self.status - 128 in signal.valid_signals()

    @property
    def how(self) -> str:
        if self.was_killed:
            return f"died of {signal.Signals(self.status - 128).name}"
        return f"failed with status {self.status}"

    @property
    def error_line(self) -> str:
        errors = [line for line in self.lines if _EXCEPTION.match(line)]
        return "" if self.was_killed else "".join((errors or self.lines)[-1:])

    @property
    def error(self) -> str:
        """Return the exception and what follows it, or else the last lines. The job may have survived earlier ones."""
        lines = self.lines
        starts = [at for at, line in enumerate(lines) if _EXCEPTION.match(line)]
        return "\n".join(lines[starts[-1] :] if starts else lines[-LAST_LINES:])


def sandbox_fault(ending: Ending, sandbox: Sandbox) -> str | None:
    """Return a sentence or two on how the sandbox caused the failure, or None if nothing suggests that it did."""
    if sandbox.kind == "none":
        return None
    error = ending.error
    name = f"The {sandbox.kind} sandbox"
    if ending.status == NO_SANDBOX and "tfscope: the sandbox could not" in error:
        return f"{name} is the cause, and not the job. Choose another with --sandbox"
    for refusal in reversed(ending.refusals):
        if _is_mentioned(refusal, error):
            return f"{name} is the cause: it did not let the job {refusal.action}. {_advice(refusal)}"
    if path := _unseen_path(ending, error):
        return (
            f"{name} is the cause: the job made {path}, but code other than Python's looked for it among "
            "the real files. Give that path relative to the working directory, or use --sandbox overlay"
        )
    if not sandbox.has_overlays and "AF_UNIX path too long" in error:
        return f"{name} is the likely cause: it makes the job's paths longer. Set TMPDIR to a short path, such as /tmp"
    if sandbox.has_overlays and _names_overlay_error(error):
        return f"{name} is the likely cause: it has no overlay that can take this write. {_OVERLAY_ADVICE}"
    if not sandbox.network and not sandbox.supervised and _NETWORK_ERROR.search(error):
        return f"{name} is the likely cause: trials have no network. {_NETWORK_ADVICE}"
    if not sandbox.has_overlays and not sandbox.supervised and re.search("Permission ?[dD]enied|cross-device", error):
        return f"{name} is the likely cause: it may have denied a write. {_LIMITS_ADVICE}"
    if ending.refusals and ending.time_s - (last := ending.refusals[-1]).time_s < SUSPECT_S:
        return (
            f"The error does not point to the {sandbox.kind} sandbox, but just before, that did not let the job "
            f"{last.action}. If the job runs by itself, that is why. {_advice(last)}"
        )
    return None


def overlay_failed(ending: Ending, sandbox: Sandbox) -> bool:
    """Whether an overlay could not take one of the job's writes, so that a sandbox without overlays may do better."""
    was_refused = any(refusal.errno in _OVERLAY_ERRORS for refusal in ending.refusals)
    return sandbox.has_overlays and (was_refused or _names_overlay_error(ending.error))


def _names_overlay_error(error: str) -> bool:
    return any(os.strerror(number) in error for number in _OVERLAY_ERRORS)


def _is_mentioned(refusal: Refusal, error: str) -> bool:
    if refusal.is_network and _NETWORK_ERROR.search(error):
        return True
    if refusal.errno == errno.EOVERFLOW and os.strerror(refusal.errno) in error:
        return True
    names_subject = not refusal.subject or os.path.basename(refusal.subject) in error
    return os.strerror(refusal.errno) in error and names_subject


def _advice(refusal: Refusal) -> str:
    if refusal.errno == errno.EADDRINUSE:
        return "Turn that server off for tuning, or pass --allow-network"
    if refusal.errno == errno.ECONNREFUSED:
        return "With --allow-network the copies can reach that server, and change what it holds"
    if refusal.is_network:
        return _NETWORK_ADVICE
    if refusal.errno == errno.EFBIG:
        return "If the job only reads that file, open it read-only"
    if refusal.errno in _OVERLAY_ERRORS:
        return _OVERLAY_ADVICE
    return _LIMITS_ADVICE


def _unseen_path(ending: Ending, error: str) -> str | None:
    """Return a path that the error calls missing, though it exists in the copy's Layer."""
    if ending.layer is None or not re.search("No such file|[Nn]ot ?[Ff]ound|[Cc]an(not|'t) (open|cd)", error):
        return None
    for path in re.findall(r"/[^\s'\"`‘’:,;()\[\]]+", error):
        if os.path.exists(ending.layer.root + path) and not os.path.exists(path):
            return str(path)
    return None
