"""The probe's life: hooks in, a thread that sends records and takes orders, hooks out."""

from __future__ import annotations

import atexit
import contextlib
import os
import shutil
import sys
import threading
import weakref
from typing import Any, Callable, TypeVar

from . import keras_hooks, runtime, sampler, sources, tf_hooks
from .calls import CallLog
from .outbox import Outbox
from .patches import Patches
from .steps import ManualSteps, StepLog
from .windows import Windows

T = TypeVar("T")
TICK_S = 0.4
_PR_SET_PTRACER = 0x59616D61


class Probe:
    def __init__(self, mailbox: str, launched: bool) -> None:
        self.on = True
        self.gone = threading.Event()
        """Set once the hooks are out, which is a moment after `on` goes false."""
        self._mailbox, self.launched = mailbox, launched
        self.patches = Patches(self.fail)
        self._reset()

    def _reset(self) -> None:
        self.outbox = Outbox(self._mailbox)
        self.windows = Windows(self.outbox)
        self.steps = StepLog(self.outbox, self.boundary)
        self.manual = ManualSteps(self.steps)
        self.calls = CallLog(self.outbox, self.steps, self.manual, self.windows, self.launched)
        self.awake = False
        self.session: Callable[[], Any] = lambda: None
        self._described: int | None = None
        self._cells_sent: set[str] = set()
        self._flushing = threading.RLock()
        self._stopped = threading.Event()
        self._sampler: threading.Thread | None = None

    def install(self) -> None:
        try:
            tf_hooks.TensorFlowHooks(self).register()
            keras_hooks.KerasHooks(self).register()
            self.patches.install()
            atexit.register(self.finish)
            os.register_at_fork(after_in_child=_weakly(self._after_fork))
            self._allow_ptrace()
            if not self.launched or self.outbox.is_first():
                self.outbox.open()
            if not self.launched:
                self.wake()
        except Exception as error:
            self.fail(error)

    def guard(self, action: Callable[..., T], *args: Any) -> T | None:
        """Run the probe's own code so that no fault in it reaches the job."""
        if self.on:
            try:
                return action(*args)
            except Exception as error:
                self.fail(error)
        return None

    def wake(self) -> None:
        """Start the thread. Not before TensorFlow is used: most Python processes that a job starts never do."""
        self.awake = True
        threading.Thread(target=self.guard, args=(self._serve,), name="tfscope-probe", daemon=True).start()
        finalize = getattr(sys.modules.get("multiprocessing.util"), "Finalize", None)
        if finalize and self.launched:  # its children leave by os._exit, without atexit
            finalize(None, self.finish, exitpriority=-100)

    def boundary(self, kind: int, index: int, mark: bool = True) -> None:
        """A step is about to begin."""
        if self._described != self.calls.thread:
            self.describe()
        self.windows.boundary(kind, index, mark)

    def describe(self) -> None:
        if not self.awake:
            self.wake()
        self.outbox.open()
        self._described = self.calls.thread
        described = runtime.describe(self.session())
        self.outbox.note("Runtime", thread=self.calls.thread, **described)
        if self.windows.device_tracing is None:
            self.windows.device_tracing = described["gpus"] <= 1

    def flush(self) -> None:
        with self._flushing:
            self.steps.send_open()
            sources.send_cells(self.outbox, self._cells_sent)
            self.outbox.flush()

    def _serve(self) -> None:
        while not self._stopped.wait(TICK_S):
            if not self.outbox.is_heard():
                self.stop()
                shutil.rmtree(self._mailbox, ignore_errors=True)  # tfscope was killed before it could
                return
            for order in self.outbox.orders():
                self._obey(order)
            self.windows.close_if_overdue(self.calls.thread in self.calls.current)
            self.flush()

    def _obey(self, order: str) -> None:
        if order == "window":
            self.windows.schedule.requested = True
        elif order == "detach":
            self.stop()
        elif order == "sample" and self._sampler is None:
            task = (sampler.sample, self.outbox, self._stopped)
            self._sampler = threading.Thread(target=self.guard, args=task, name="tfscope-sampler", daemon=True)
            self._sampler.start()

    def stop(self) -> None:
        """Remove every hook and send what is left. Safe from any thread, and more than once."""
        if not self.on:
            return
        self.on = False
        self._stopped.set()
        atexit.unregister(self.finish)
        for action in (self._close_window, self.patches.remove, self._send_last):
            with contextlib.suppress(Exception):
                action()
        self.gone.set()

    def finish(self) -> None:
        """The job, or the block that was being recorded, is over."""
        self.guard(self.steps.mark, "exit")
        self.stop()

    def _close_window(self) -> None:
        self.windows.enabled = False
        self.windows.close(paused=threading.get_ident() == self.calls.thread)

    def _send_last(self) -> None:
        if self._sampler is not None and self._sampler is not threading.current_thread():
            self._sampler.join(1)
        if self.steps.open is not None and self._described is None:
            self.describe()
        self.flush()
        if self.outbox.is_open:
            open(os.path.join(self.outbox.directory, "done"), "w").close()

    def fail(self, error: Exception) -> None:
        if self.on and self.outbox.is_heard():
            trace = error.__traceback__
            while trace is not None and trace.tb_next is not None:
                trace = trace.tb_next
            where = f" at {os.path.basename(trace.tb_frame.f_code.co_filename)}:{trace.tb_lineno}" if trace else ""
            text = f"The probe met a fault and switched itself off ({type(error).__name__}: {error}{where})."
            self.outbox.warn(text)
            with contextlib.suppress(Exception):
                sys.stderr.write(f"tfscope: {text} The job runs on.\n")
        self.stop()

    def _after_fork(self) -> None:
        if self.on:
            self.windows.forget()
            try:
                self._reset()
                self._allow_ptrace()
            except Exception:
                self.on = False
            if not (self.on and self.launched):  # tfscope attached to the parent alone
                self.on = False
                self.patches.remove()
                self.gone.set()

    def _allow_ptrace(self) -> None:
        """Under Yama only ancestors may read a process, and py-spy is the job's sibling."""
        reader = self.outbox.settings["reader_pid"]
        if self.launched and reader and os.path.exists("/proc/sys/kernel/yama/ptrace_scope"):
            with contextlib.suppress(ImportError, OSError, AttributeError):
                import ctypes

                ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(reader), 0, 0, 0)


def _weakly(method: Callable[[], None]) -> Callable[[], None]:
    """Fork handlers cannot be unregistered, so this one must not keep a stopped probe alive."""
    reference = weakref.WeakMethod(method)
    return lambda: (reference() or (lambda: None))()
