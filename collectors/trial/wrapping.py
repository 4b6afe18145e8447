"""Wrap a module's functions as soon as it has run, before anything else can take hold of them."""

from __future__ import annotations

import functools
import sys
from importlib.machinery import ExtensionFileLoader, SourceFileLoader
from types import BuiltinFunctionType
from typing import Any, Callable, Iterable

from ..probe.hooks import HOOKS

Around = Callable[..., Any]
"""Is given the original function, and then the call's arguments."""
MODELS = tuple(f"{root}.engine.training" for root in ("tf_keras.src", "keras.src", "keras", "tensorflow.python.keras"))
TRAINERS = (*MODELS, *(f"keras.src.backend.{name}.trainer" for name in ("tensorflow", "jax", "torch")))
_DONE: set[tuple[Any, str, Around]] = set()


def homes(observer: str) -> tuple[str, ...]:
    """The modules in which releases keep what the probe hooks under that name."""
    return tuple(module for hook in HOOKS if hook.observer == observer for module in hook.modules)


class Imports:
    def __init__(self) -> None:
        self._actions: dict[str, list[Callable[[Any], None]]] = {}

    def after(self, name: str, action: Callable[[Any], None]) -> None:
        if name in sys.modules:
            action(sys.modules[name])
        else:
            self._actions.setdefault(name, []).append(action)

    def wrap(self, modules: Iterable[str], path: str, around: Around) -> None:
        """`path` is `function`, `Class.method`, or `*.method` for every class that the module defines."""
        for name in dict.fromkeys(modules):
            self.after(name, functools.partial(wrap, path=path, around=around))

    def watch(self) -> None:
        def run(original: Any, loader: Any, module: Any) -> None:
            original(loader, module)
            for action in self._actions.pop(getattr(module, "__name__", ""), ()):
                action(module)

        for loader in (SourceFileLoader, ExtensionFileLoader):
            loader.exec_module = wrapped(loader.exec_module, run)  # type: ignore[method-assign]


def wrap(module: Any, path: str, around: Around) -> None:
    owner, _, name = path.rpartition(".")
    classes = [each for each in vars(module).values() if isinstance(each, type) and each.__module__ == module.__name__]
    owners = [module] if not owner else set(classes) if owner == "*" else filter(None, [vars(module).get(owner)])
    for each in owners:
        if name in vars(each) and (each, name, around) not in _DONE:  # a package may export a class again
            _DONE.add((each, name, around))
            setattr(each, name, wrapped(vars(each)[name], around))


def wrapped(original: Any, around: Around) -> Any:
    if isinstance(original, BuiltinFunctionType):  # which, unlike a function, does not bind to a class that holds it
        return functools.update_wrapper(functools.partial(around, original), original)

    @functools.wraps(original, updated=() if isinstance(original, type) else functools.WRAPPER_UPDATES)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    wrapper.autograph_info__ = None  # type: ignore[attr-defined]  # or AutoGraph would convert it
    return wrapper


def observe(action: Callable[..., Any], args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None) -> None:
    """A fault here is not the job's. It costs a fact, and what is unknown is never taken to be safe."""
    try:
        action(*args, **(kwargs or {}))
    except Exception as error:
        sys.stderr.write(f"tfscope: a trial could not look into a call: {error!r}\n")


def before(action: Callable[..., Any]) -> Around:
    def around(*args: Any, **kwargs: Any) -> Any:
        observe(action, args[1:], kwargs)
        return args[0](*args[1:], **kwargs)

    return around


def after(action: Callable[..., Any]) -> Around:
    def around(*args: Any, **kwargs: Any) -> Any:
        result = args[0](*args[1:], **kwargs)
        observe(action, args[1:], kwargs)
        return result

    return around


def argument(args: tuple[Any, ...], kwargs: dict[str, Any], position: int, name: str) -> Any:
    return args[position] if len(args) > position else kwargs.get(name)
