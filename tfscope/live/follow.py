"""Drives a session from the terminal, with a plain status that is refreshed until it is time to stop."""

from __future__ import annotations

import contextlib
import math
import shlex
import signal
import time
from collections.abc import Callable, Iterator
from typing import TextIO

from tfscope.analyzers.progress import progress_of
from tfscope.live.session import Session
from tfscope.live.watch import POLL_S
from tfscope.render.progress import lines
from tfscope.report.text import printable

# The first figures come sooner if the first moments are looked at more often.
EAGER_S, EAGER_POLL_S = 2.0, 0.15
# A log gets a line when the state changes, and otherwise this often.
LOG_EVERY_S = 10.0
# Of one core, for working out the status.
STATUS_SHARE = 0.05


@contextlib.contextmanager
def until_interrupted() -> Iterator[Callable[[], bool]]:
    """Turns Ctrl-C, SIGTERM and a hang-up into a flag, so that the probe is always taken out in good order."""
    caught: list[int] = []
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if n == signal.SIGINT or not _ignored(n)]
    before = {number: signal.signal(number, lambda number, _: caught.append(number)) for number in numbers}
    try:
        yield lambda: bool(caught)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _ignored(number: signal.Signals) -> bool:
    """As under nohup."""
    return signal.getsignal(number) == signal.SIG_IGN


def follow(
    session: Session, interrupted: Callable[[], bool], duration_s: float | None, total_steps: int | None, out: TextIO
) -> None:
    """Poll until the time is up, the job ends or `interrupted`. Without a duration, show the job's progress."""
    began, told = time.monotonic(), None
    history = f", with its history from {session.history}" if session.history else ""
    until = f"for {duration_s:g} s" if duration_s else "until Ctrl-C"
    with contextlib.closing(_Status(session, total_steps, out)) as status:
        command = shlex.join(session.job.command)
        status.say(f"Recording {session.job.pid} ({command[:80]}) {until}{history}.")
        while session.poll() and not interrupted():
            if session.fallback and session.fallback != told:
                told = session.fallback
                status.say(f"Watching from outside only: {told}.")
            if duration_s is None:
                status.refresh()
            elapsed_s = time.monotonic() - began
            if elapsed_s >= (duration_s or math.inf):
                break
            time.sleep(min(EAGER_POLL_S if elapsed_s < EAGER_S else POLL_S, (duration_s or math.inf) - elapsed_s))


class _Status:
    """On a terminal the status is redrawn in place; anywhere else it is a log."""

    def __init__(self, session: Session, total_steps: int | None, out: TextIO) -> None:
        from rich.console import Console
        from rich.live import Live

        self._session, self._total_steps = session, total_steps
        self._console = Console(file=out, markup=False, highlight=False, emoji=False)
        self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)
        self._due = self._log_due = 0.0
        self._logged: tuple[object, ...] = ()

    def say(self, text: str) -> None:
        self._console.print(printable(text), soft_wrap=True)

    def refresh(self) -> None:
        from rich.text import Text

        now = time.monotonic()
        if now < self._due:
            return
        progress = progress_of(self._session.read(), total_steps=self._total_steps)
        news = (progress.state, progress.phase, not (progress.steps_per_s or progress.epoch_s))
        if progress.steps_per_s or progress.epoch_s or progress.stalled_s:
            self._due = now + max((time.monotonic() - now) / STATUS_SHARE, 2 * POLL_S)
        if self._console.is_interactive:
            self._live.start()
            self._live.update(Text("\n".join(lines(progress))), refresh=True)
        elif news != self._logged or now >= self._log_due:
            self._logged, self._log_due = news, now + LOG_EVERY_S
            for line in lines(progress):
                self.say(line)

    def close(self) -> None:
        self._live.stop()
