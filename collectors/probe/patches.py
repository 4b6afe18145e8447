"""Wrap attributes of modules, now or as soon as they are imported, and take the wrappers out again."""

from __future__ import annotations

import contextlib
import functools
import sys
import types
from importlib.machinery import ModuleSpec, SourceFileLoader, SourcelessFileLoader
from typing import Any, Callable, Iterable, Sequence

Function = Callable[..., Any]
Wrap = Callable[[Function], Function]


class Patches:
    """Also an import finder, which leaves the finding to the others and only learns when a module has run."""

    def __init__(self, on_fault: Callable[[Exception], None]) -> None:
        self._wanted: dict[str, list[tuple[str, Wrap]]] = {}
        self._made: list[tuple[Any, str, Any, Function]] = []
        self._unfinished: list[str] = []
        self._on_fault = on_fault

    def want(self, modules: Iterable[str], attributes: Iterable[str], wrap: Wrap) -> None:
        """Wrap each `Class.method` or `function` in whichever of these modules has it: releases move them."""
        for module in modules:
            self._wanted.setdefault(module, []).extend((attribute, wrap) for attribute in attributes)

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        for name in list(self._wanted):
            if name in sys.modules:
                self._unfinished.append(name)
        self._patch_loaded()

    def _patch_loaded(self) -> None:
        """A module that was half imported when the probe arrived is tried again at each later import."""
        waiting, self._unfinished = self._unfinished, []
        for name in waiting:
            module = sys.modules.get(name)
            if getattr(getattr(module, "__spec__", None), "_initializing", False):
                self._unfinished.append(name)
            elif module is not None:
                self._patch_safely(name, module)

    def remove(self) -> None:
        self._wanted = {}
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(self)
        while self._made:
            owner, name, original, wrapper = self._made.pop()
            if vars(owner).get(name) is not wrapper:
                continue  # wrapped again by someone else; ours passes calls through from now on
            if original is None:
                delattr(owner, name)
            else:
                setattr(owner, name, original)

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if self._unfinished:
            self._patch_loaded()
        if name not in self._wanted:
            return None
        for finder in list(sys.meta_path):
            spec = finder.find_spec(name, path, target) if finder is not self and hasattr(finder, "find_spec") else None
            if spec is not None:
                if isinstance(spec.loader, (SourceFileLoader, SourcelessFileLoader)):
                    self._patch_after_running(name, spec.loader)
                return spec
        return None

    def _patch_after_running(self, name: str, loader: Any) -> None:
        def exec_module(module: types.ModuleType) -> None:
            del loader.exec_module
            loader.exec_module(module)
            self._patch_safely(name, module)

        loader.exec_module = exec_module

    def _patch_safely(self, name: str, module: Any) -> None:
        try:
            self._patch(name, module)
        except Exception as error:
            self._on_fault(error)

    def _patch(self, module_name: str, module: Any) -> None:
        for attribute, wrap in self._wanted.get(module_name, ()):
            class_name, _, name = attribute.rpartition(".")
            owner = vars(module).get(class_name) if class_name else module
            original: Any = getattr(owner, name, None) if owner is not None else None
            optional = owner is not None and name == "__del__"  # every class may have one, though few do
            if not (callable(original) or optional) or any(original is made[3] for made in self._made):
                continue
            wrapper = wrap(original)
            if isinstance(original, types.FunctionType):
                functools.update_wrapper(wrapper, original)
            vars(wrapper)["autograph_info__"] = None  # AutoGraph must not convert the probe's code
            self._made.append((owner, name, vars(owner).get(name), wrapper))
            setattr(owner, name, wrapper)
