"""Find the moments between steps at which a checked copy can take or be given a snapshot of its variables."""

from __future__ import annotations

import os
import sys
import threading
from typing import Any, Callable

from ..probe import settings
from ..probe.call_places import users_frames
from ..probe.objects import Remembered
from ..probe.runtime import is_eager
from .results import Results
from .snapshots import Restorer, Saver
from .steps import CALLBACKS, FUNCTIONS, TAPES
from .wrapping import Imports, after, before, homes, observe


class StepEnds:
    def __init__(
        self, imports: Imports, results: Results, snapshots: Saver | Restorer, draws: Callable[[], dict[str, Any]]
    ) -> None:
        self._results = results
        self._snapshots = snapshots
        self._draws = draws
        self._reports: list[dict[str, Any]] = []
        self._trains: Remembered[bool] = Remembered()
        self._thread = _Nesting()
        self.files: set[str] = set()
        """The job's own files that were on the stack when a snapshot was taken."""
        self._has_begun = False
        self._seen_step = 0
        self._saved_step = 0
        self._is_requested = False
        imports.wrap(TAPES, "GradientTape.__enter__", before(self._tape_opens))
        imports.wrap(TAPES, "GradientTape.__exit__", after(self._tape_closes))
        for name in ("Function", "ConcreteFunction"):
            imports.wrap(FUNCTIONS, f"{name}.__call__", self._function)
        for method in ("apply", "apply_gradients"):
            imports.wrap(homes("update"), f"*.{method}", self._update)
        imports.wrap(CALLBACKS, "CallbackList.on_train_batch_begin", after(self._batch_begins))
        imports.wrap(CALLBACKS, "CallbackList.on_train_batch_end", before(self._batch_ends))
        imports.wrap(CALLBACKS, "CallbackList.on_epoch_end", before(self._epoch_ends))
        imports.wrap(homes("iterator"), "OwnedIterator._create_iterator", before(self._request))

    def take(self) -> list[dict[str, Any]]:
        """Return a report of each snapshot since the last call."""
        reports = self._reports
        self._reports = []
        return reports

    def _is_between_steps(self) -> bool:
        if self._thread.depth or not is_eager():
            return False
        if type(threading.current_thread()).__name__ == "_DummyThread":  # one of TensorFlow's, in a py_function
            return False
        distribute = sys.modules["tensorflow"].distribute
        return distribute.in_cross_replica_context() or not distribute.has_strategy()

    def _request(self, *_: Any, **__: Any) -> None:
        """Ask for a snapshot of the next step. Python state tends to change between passes over the data."""
        self._is_requested = True

    def _step_ends(self, is_requested: bool = False) -> None:
        step = self._results.current_step()
        if step == self._saved_step or (step == self._seen_step and not is_requested):
            return
        self._seen_step = step
        report = self._snapshots.step_ends(step, is_requested or self._is_requested)
        self._is_requested = False
        if report is not None:
            self._saved_step = step
            self.files.update(os.path.abspath(frame.f_code.co_filename) for frame in users_frames())
            self._reports.append({"step": step, **self._draws(), **report})

    def _tape_opens(self, _: Any) -> None:
        if self._is_between_steps():
            observe(self._step_ends)  # a step that has no optimizer shows its end no earlier
            observe(self._snapshots.step_begins)
        self._thread.depth += 1
        if not self._has_begun:
            self._has_begun = True
            with sys.modules["tensorflow"].init_scope():
                self._snapshots.training_begins()

    def _tape_closes(self, *_: Any) -> None:
        self._thread.depth -= 1

    def _function(*args: Any, **kwargs: Any) -> Any:
        self, original, function = args[:3]  # the job's own keywords may have any name
        if not self._is_between_steps() or _functions_run_eagerly():
            return original(*args[2:], **kwargs)
        step = self._results.step
        result = self._run_step(self._trains.get(function), original, args[2:], kwargs)
        if self._results.step != step:
            self._trains.put(function, True)
        return result

    def _update(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._is_between_steps() or settings.backend() != "tensorflow":
            return original(*args, **kwargs)
        return self._run_step(True, original, args, kwargs)

    def _run_step(self, trains: bool | None, call: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if trains:
            observe(self._snapshots.step_begins)
        self._thread.depth += 1
        try:
            result = call(*args, **kwargs)
        finally:
            self._thread.depth -= 1
        observe(self._step_ends)
        return result

    def _batch_begins(self, *_: Any, **__: Any) -> None:
        if not self._has_begun and settings.backend() != "tensorflow":
            self._has_begun = True
            self._snapshots.training_begins()

    def _batch_ends(self, *args: Any, **kwargs: Any) -> None:
        if settings.backend() != "tensorflow":
            self._results.note_batch_without_tape(*args, **kwargs)
            self._step_ends()

    def _epoch_ends(self, *_: Any, **__: Any) -> None:
        """Copies meet here whatever their `steps_per_execution`."""
        if settings.backend() != "tensorflow" or self._is_between_steps():
            self._step_ends(is_requested=True)
        self._request()


def _functions_run_eagerly() -> bool:
    """Releases before 2.3 cannot be asked."""
    return getattr(sys.modules["tensorflow"].config, "functions_run_eagerly", bool)()


class _Nesting(threading.local):
    depth = 0
    """How many tapes, functions and updates the thread is inside."""
