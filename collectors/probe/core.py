"""The probe's life: hooks in, a thread that sends records and takes orders, hooks out."""

from __future__ import annotations

import atexit
import os
import sys
import weakref
from _thread import get_ident
from typing import Any, Callable

from . import records, sampler, threads
from .backend_hooks import BackendHooks
from .datasets import Origins
from .deaths import NativeCrashes, send_uncaught
from .environment import HiddenPath
from .guard import Guard, attempt, describe
from .hooks import HOOKS
from .journal import Journal
from .keras_hooks import KerasHooks
from .native import ctypes, libc
from .objects import fields
from .outbox import now_ns
from .patches import Patches
from .replacements import Replacements
from .tf_hooks import TensorFlowHooks

TICK_S = 0.4
_PR_SET_PTRACER = 0x59616D61


class Probe:
    def __init__(self, mailbox: str, launched: bool, on_import: Callable[[str], None]) -> None:
        self._mailbox, self.launched = mailbox, launched
        self._guard = Guard(self.fail)
        self.guard = self._guard.run
        self._origins, self._crashes = Origins(), NativeCrashes(self._guard)
        self._replacements = Replacements()
        self.patches = Patches(HOOKS, self._guard, self._observer)
        self.patches.on_import = on_import
        self._begin_journal()

    def _begin_journal(self) -> None:
        journal = self._journal = Journal(self._mailbox, self.launched, self._guard, self.wake, self.patches.records)
        self.outbox, self.calls, self.manual = journal.outbox, journal.calls, journal.manual
        others = BackendHooks(journal, self._guard)
        tensorflow, keras = TensorFlowHooks(journal, self._origins), KerasHooks(journal, others)
        self._observers = tensorflow, keras, others, journal.models.choices
        if self.launched:
            journal.on_first_step = lambda: attempt(self._crashes.catch, journal.outbox)
        self._awake = False
        self._stopped, self.gone = threads.Latch(), threads.Latch()
        """Set once the hooks are out, which is a moment after `on` goes false."""
        self._sampled: threads.Latch | None = None

    def _observer(self, name: str) -> Any:
        return next(getattr(each, name) for each in self._observers if hasattr(each, name))

    @property
    def on(self) -> bool:
        return self._guard.on

    def install(self) -> None:
        self.guard(self._install)

    def _install(self) -> None:
        self.patches.install()
        if self.launched:
            self._crashes.install(self._replacements)
            attempt(self._hide_path)
        atexit.register(self._at_exit)
        os.register_at_fork(after_in_child=_weakly(self._after_fork))
        self._allow_ptrace()
        if not self.launched or self.outbox.is_first():
            self.outbox.open()
        if self.outbox.settings["quiet"]:
            self._journal.flush()  # a notebook's cells get their names before any is sampled
        if not self.launched or self.outbox.settings["quiet"]:
            self.wake()

    def _hide_path(self) -> None:
        HiddenPath(self._mailbox, self._guard).install(self._replacements)

    def wake(self) -> None:
        """Start the thread. Not before TensorFlow is used: most Python processes that a job starts never do."""
        if self._awake:
            return
        self._awake, self.calls.on_first_call = True, None
        threads.start(self.guard, self._serve)
        finalize = fields(sys.modules.get("multiprocessing.util")).get("Finalize")
        if finalize and self.launched:  # its children leave by os._exit, without atexit
            finalize(None, self._at_exit, exitpriority=-100)

    def _serve(self) -> None:
        self._journal.windows.tick()
        while not self._stopped.wait(TICK_S):
            if not self.outbox.is_heard():
                self.stop()
                _delete_tree(self._mailbox)  # tfscope was killed before it could
                return
            self.patches.catch_up()
            self._journal.windows.tick()
            self._journal.census.tick(self._journal.steps.open is not None)
            for order in self.outbox.orders():
                self._obey(order)
            self._journal.flush()

    def _obey(self, order: str) -> None:
        if order == "window":
            self._journal.windows.schedule.requested = True
        elif order == "detach":
            self.stop()
        elif order == "sample" and self._sampled is None:
            self._sampled = threads.Latch()
            threads.start(self.guard, sampler.sample, self.outbox, self._stopped, self._sampled)

    def stop(self) -> None:
        """Remove every hook and send what is left. Safe from any thread, and more than once."""
        if not self.on:
            return
        self._guard.on = False
        try:
            self._stopped.set()
            atexit.unregister(self._at_exit)
            attempt(self._crashes.release)
            attempt(self._close_window)
        finally:
            attempt(self.patches.remove)
            attempt(self._replacements.restore)
            attempt(self._send_last)
            self.gone.set()

    def _at_exit(self) -> None:
        self.guard(send_uncaught, self.outbox)
        self.finish()

    def finish(self) -> None:
        """The job, or the block that was being recorded, is over."""
        self.guard(self._journal.steps.mark, "exit")
        self.stop()

    def _close_window(self) -> None:
        self._journal.windows.enabled = False
        self._journal.windows.close(paused=get_ident() == self.calls.thread)

    def _send_last(self) -> None:
        if self._sampled is not None:
            self._sampled.wait(1)
        attempt(self._journal.finish)
        self.outbox.flush()
        self.outbox.sign_off()

    def fail(self, error: Exception) -> None:
        """tfscope gives the warning: the job's stderr is the job's."""
        if self.on:
            self.outbox.open()
            self.outbox.send(records.Trouble("fault", describe(error)))
            self.outbox.send(records.Gap(now_ns(), None, "probe_off"))
        self.stop()

    def _after_fork(self) -> None:
        if not self.on:
            return
        self._journal.windows.forget()
        self.calls.drops.forget()
        threads.running.clear()
        # tfscope attaches to one process, and not to its children.
        self._guard.on = self.launched and bool(attempt(self._follow_child))
        if not self.on:
            self.patches.after_fork()
            self.patches.remove()
            self.gone.set()

    def _follow_child(self) -> bool:
        self._begin_journal()
        self.calls.thread = get_ident()  # `threading` may not have heard of the fork yet
        self.patches.after_fork()
        self._allow_ptrace()
        return True

    def _allow_ptrace(self) -> None:
        """Under Yama only ancestors may read a process, and py-spy is the job's sibling."""
        reader = self.outbox.settings["reader_pid"]
        if self.launched and reader and os.path.exists("/proc/sys/kernel/yama/ptrace_scope"):
            attempt(_set_ptracer, reader)


def _set_ptracer(pid: int) -> None:
    libc.prctl(_PR_SET_PTRACER, ctypes.c_ulong(pid), 0, 0, 0)


def _delete_tree(top: str) -> None:
    """Delete what can be deleted. `shutil` would make every process of the job import three compression libraries."""
    for directory, _, files in os.walk(top, topdown=False):
        for name in files:
            attempt(os.unlink, os.path.join(directory, name))
        attempt(os.rmdir, directory)


def _weakly(method: Any) -> Callable[[], None]:
    """Fork handlers cannot be unregistered, so this one must not keep a stopped probe alive."""
    owner, function = weakref.ref(method.__self__), method.__func__
    return lambda: None if owner() is None else function(owner())
