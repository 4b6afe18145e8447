"""Put the hooks into modules, now or once they are imported, and take them out again."""

from __future__ import annotations

import dis
import gc
import sys
from _thread import RLock
from types import CodeType, FunctionType
from typing import Any, Callable, Iterable

from . import records, settings
from .guard import Guard, describe, is_ours
from .hooks import Hook
from .objects import fields
from .splice import Tap, spliced

# Hooking uses these, and TensorFlow imports them. Importing them from inside a finder could deadlock, or run one twice.
_NEEDED = ("ast", "inspect", "tokenize")
_FRAMEWORKS = ("tensorflow", "keras", "tf_keras", "jax", "torch")


class Patches:
    """Also an import finder, which finds nothing: an import is its cue to hook the modules that have finished loading.

    That is soon enough, because a function is changed in place, for whoever already holds it too.
    """

    def __init__(self, hooks: Iterable[Hook], guard: Guard, observer_of: Callable[[str], Any]) -> None:
        self._guard, self._observer_of = guard, observer_of
        self.on_import: Callable[[str], None] = lambda name: None
        """Is told the name of each module that the job begins to import."""
        self._wanted: dict[str, list[Hook]] = {}
        for hook in hooks:
            for module in hook.modules:
                self._wanted.setdefault(module, []).append(hook)
        self._loading: list[str] = []
        self._taps: dict[str, Tap] = {}
        self._lock = RLock()
        self.made: list[tuple[FunctionType, CodeType]] = []
        """Each hooked function, with its own code."""
        self.records: list[Any] = []
        """What was hooked, and what could not be."""

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        self._loading = [name for name in self._wanted if name in sys.modules]
        self.catch_up()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        self._guard.run(self.on_import, name)
        if self._loading:
            self._guard.run(self.catch_up)
        if name in self._wanted and name not in self._loading:
            self._loading.append(name)

    def catch_up(self) -> None:
        for name in self._loading[:]:
            if _is_loaded(name) and all(map(_is_loaded, _NEEDED)):
                self._patch(name, fields(sys.modules[name]))

    def after_fork(self) -> None:
        """The child has observers of its own."""
        self._lock = RLock()
        for name, tap in self._taps.items():
            tap.observe = self._observer_of(name)

    def remove(self) -> None:
        with self._lock:
            self._wanted, self._loading = {}, []
            # A new list, because removing an item would make a thread that is importing skip the next finder.
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
            for function, code in self.made:
                function.__code__ = code
            self.made = []

    def _patch(self, name: str, namespace: dict[str, Any]) -> None:
        with self._lock:
            if name not in self._loading:
                return
            source: list[str] = []
            for hook in self._wanted[name]:
                if hook.backends and name.startswith("keras.src.") and settings.backend() not in hook.backends:
                    continue
                for function in (_defined(namespace, each) for each in hook.functions):
                    if function is None or any(function is done for done, _ in self.made):
                        continue
                    try:
                        if not source:
                            with sys.modules["tokenize"].open(function.__code__.co_filename) as file:
                                source = file.readlines()
                        self._hook(function, hook, source)
                    except Exception as error:
                        if not is_ours(error):
                            raise
                        detail = f"{name}.{function.__qualname__}: {describe(error)}"
                        self.records.append(records.Trouble("not_hooked", detail))
            self._loading.remove(name)

    def _hook(self, function: FunctionType, hook: Hook, source: list[str]) -> None:
        tap = self._taps.setdefault(hook.observer, Tap(self._observer_of(hook.observer)))
        own, wrapped = function.__code__, spliced(function, source, self._guard, tap)
        self.made += [(function, own)]
        function.__code__ = wrapped
        if hook.times:
            self.records.append(records.Timed(own.co_filename, own.co_name, *_lines(own), hook.times == "all"))


def _is_loaded(name: str) -> bool:
    module = sys.modules.get(name)
    return module is not None and not fields(fields(module).get("__spec__")).get("_initializing")


def _defined(namespace: dict[str, Any], path: str) -> FunctionType | None:
    """The function that this module defines under that name, beneath any decorators."""
    owner, _, name = path.rpartition(".")
    found = getattr(namespace.get(owner), "__dict__", {}).get(name) if owner else namespace.get(name)
    is_replaced = False
    while type(found) is FunctionType:
        if found.__globals__ is namespace and found.__code__.co_name == name:
            return found
        is_replaced = _package_of(found.__globals__) not in _FRAMEWORKS
        found = vars(found).get("__wrapped__")
    return _replaced(namespace, path) if is_replaced else None


def _package_of(namespace: dict[str, Any]) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


def _replaced(namespace: dict[str, Any], path: str) -> FunctionType | None:
    """Find a function that the job has put its own in place of. That one still calls it, or it would be gone."""
    functions = (each for each in gc.get_referrers(namespace) if type(each) is FunctionType)
    return next((each for each in functions if each.__globals__ is namespace and each.__qualname__ == path), None)


def _lines(code: CodeType) -> tuple[int, int]:
    return code.co_firstlineno, max(line or 0 for _, line in dis.findlinestarts(code))
