"""Import modules inside somebody else's process, without mixing them up with that program's own.

A job may have its own `queue.py` or `statistics.py`. tfscope must never run such a file, and the job must never be
given the standard module in its place.

The probe and the rest of tfscope share this file: `tfscope/isolation.py` is a link to it. It runs before anything is
protected, so it imports only what the interpreter has already loaded at start-up, and its annotations are quoted.
"""

import _imp
import _thread
import os
import sys
from _frozen_importlib_external import FileFinder, PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Collection

_ModuleType = type(sys)


def standard_path() -> "list[str]":
    """Return the directories that hold the standard library."""
    # An old virtualenv has links to a few standard modules, and the rest stay where those links lead.
    found = [os.path.dirname(os.__file__), os.path.dirname(os.path.realpath(os.__file__))]
    archive = f"python{sys.version_info[0]}{sys.version_info[1]}.zip"
    for entry in sys.path:
        if type(entry) is str and os.path.basename(entry) in ("lib-dynload", "DLLs", archive):
            found.append(entry)
    return list(dict.fromkeys(found))


class Isolation:
    """A context manager within which the thread that entered it imports only from the given directories.

    Wherever the program has a module of its own under a name that those directories also provide, the two change places
    in `sys.modules` for the length of the block. It can be entered again, and from several threads at once.
    """

    def __init__(self, find_path: "Callable[[], list[str]]", only: "Collection[str] | None" = None) -> None:
        """`only` names all the modules that the block can import. The program's other modules are then never moved."""
        self._find_path = find_path
        self._only = only
        self._lock = _thread.RLock()
        self._threads: list[int] = []
        self._path: list[str] = []
        self._meta_path: list[Any] = []
        self._contested: set[str] = set()
        self._programs_modules: dict[str, Any] = {}
        self._our_modules: dict[str, Any] = {}

    def __enter__(self) -> None:
        with self._lock:
            if not self._threads:
                self._begin()
            self._threads.append(_thread.get_ident())

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._threads.remove(_thread.get_ident())
            if not self._threads:
                self._end()

    def _begin(self) -> None:
        self._path = self._find_path()
        for name, module in sys.modules.copy().items():
            if self._hides_one_of_ours(name, module):
                self._contested.add(name)
        self._programs_modules = _take_out(self._contested)
        sys.modules.update(self._our_modules)
        # The list is replaced and not changed, because another thread may be half-way through it.
        self._meta_path = sys.meta_path
        sys.meta_path = [self, *self._meta_path]

    def _end(self) -> None:
        finders = [finder for finder in sys.meta_path if finder is not self]
        self._meta_path[:] = finders
        sys.meta_path = self._meta_path
        self._our_modules = _take_out(self._contested)
        sys.modules.update(self._programs_modules)
        self._programs_modules = {}

    def _hides_one_of_ours(self, name: str, module: "Any") -> bool:
        if "." in name or name.startswith("__") or (self._only is not None and name not in self._only):
            return False
        file = _file_of(module)
        if file is None:
            return False
        is_package = os.path.basename(file).startswith("__init__.")
        directory = os.path.dirname(os.path.dirname(file) if is_package else file)
        if directory in self._path:
            return False
        # A package named like an installed one is the user's build of that library, which cannot be loaded twice.
        ours = PathFinder.find_spec(name, standard_path() if is_package else self._path)
        return ours is not None and ours.origin is not None and not _is_same_file(ours.origin, file)

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        """Find a top-level module for a thread that is inside the block. Python's import system calls this."""
        if path is not None or _thread.get_ident() not in self._threads:
            return None
        if name in sys.builtin_module_names or _imp.is_frozen(name):
            return None
        ours = PathFinder.find_spec(name, self._path)
        programs = PathFinder.find_spec(name)
        if programs is None or programs.origin is None:
            return ours
        if ours is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        if ours.origin is None or not _is_same_file(ours.origin, programs.origin):
            self._contested.add(name)
        return ours


def forget_imports_since(before: "Collection[str]") -> None:
    """Take the packages that are not named in `before` out of `sys.modules`. Whoever imported them can still use them.

    This is for the interpreter's start-up, when it is not yet known which of those names the job has files for.
    Built-in modules stay: no file can hide one, and some of them lose their state when they are loaded again.
    """
    new = {name for name in sys.modules if "." not in name and name not in before}
    _take_out(new.difference(sys.builtin_module_names))


def import_privately(name: str, directory: str, submodules: "Collection[str]") -> "Any":
    """Import the package in `directory` and these submodules of it, and leave none of them in `sys.modules`.

    Their code is given file names such as `<tfscope/probe/core.py>`. Coverage tools and tracers take that for code
    without a source file and leave it out, where a real path would end up in the job's reports.
    """
    package = _ModuleType(name)
    package.__path__ = [directory]
    package.__package__ = name
    earlier = _take_out({name})
    sys.modules[name] = package
    sys.path_importer_cache[directory] = FileFinder(directory, (_UnlistedLoader, [".py"]))
    try:
        _UnlistedLoader(name, os.path.join(directory, "__init__.py")).exec_module(package)
        for submodule in submodules:
            __import__(f"{name}.{submodule}")
    finally:
        sys.path_importer_cache.pop(directory, None)
        _take_out({name})
        sys.modules.update(earlier)
    return package


class _UnlistedLoader(SourceFileLoader):
    def exec_module(self, module: "Any") -> None:
        directory, file = os.path.split(self.path)
        code = self.get_code(module.__name__)
        assert code is not None
        _imp._fix_co_filename(code, f"<tfscope/{os.path.basename(directory)}/{file}>")  # type: ignore[attr-defined]
        vars(module).pop("__file__", None)  # the `trace` module goes by this
        exec(code, vars(module))


def _take_out(packages: "Collection[str]") -> "dict[str, Any]":
    """Remove these top-level modules and their submodules from `sys.modules`, and return what was removed."""
    if not packages:
        return {}
    names = [name for name in list(sys.modules) if name.partition(".")[0] in packages]
    return {name: sys.modules.pop(name) for name in names}


def _file_of(module: "Any") -> "str | None":
    """Return a module's file without running its `__getattribute__`, which is how a lazy module gets loaded."""
    if not issubclass(type(module), _ModuleType):
        return None
    file = vars(_ModuleType)["__dict__"].__get__(module).get("__file__")
    return file if type(file) is str else None


def _is_same_file(one: str, other: str) -> bool:
    return one == other or os.path.realpath(one) == os.path.realpath(other)
