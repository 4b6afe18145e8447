"""Measure the collections that the user's code can reach, without running any of that code.

tracemalloc would slow every allocation, miss what TensorFlow allocates, and can crash a threaded job as it stops.
"""

from __future__ import annotations

import functools
import gc
import sys
from collections import deque
from itertools import islice
from time import thread_time
from types import FrameType, FunctionType, GeneratorType, MethodType, ModuleType, SimpleNamespace
from typing import Any, Iterator, NamedTuple

from .classes import module_of, mro_of, name_of_class, namespace_of, package_of
from .containers import collection_class, first_entries, referents, some_items
from .guard import attempt
from .objects import Remembered, class_name, fields, is_a, is_library_object
from .ownership import is_installed, is_users
from .places import is_keras_loop
from .runtime import may_read_tensors
from .variables import variables

# A collection's size is worked out from this many of its items, to this depth, and a count takes no longer than this.
SAMPLE, DEPTH, MOST_S, MOST_KEPT = 6, 6, 0.02, 40
# The search stops at this share of its time. The rest is for the step under way, and for ranking what was found.
SEARCH_SHARE = 0.8
# A path such as `agent.memory.rows` has at most this many parts after its first name.
MAX_PATH_PARTS = 3
# No more than this many names of one module or object are read, keys of one dict, and referents of one object.
MAX_NAMES, MAX_KEYS, MAX_REFERENTS = 1000, 20, 40
# An `lru_cache` with a limit can only list all of its entries at once, which takes too long beyond this many.
MAX_LISTED_ENTRIES = 20_000
# The last few referents of an `lru_cache` are its own fields, and not entries.
CACHE_FIELDS = 20
# No more than this many of an object's references are the count's own.
OWN_REFERENCES = 6
# No more than this many of the ways to one collection are reported.
MAX_ALIASES = 8
_FLAT = frozenset(map(id, (int, float, complex, bool, str, bytes, bytearray, type(None))))
_CACHED = type(functools.lru_cache(maxsize=1)(len))
_OPAQUE = ("tensorflow", "keras", "tf_keras", "PIL", "matplotlib", "h5py", "jax", "torch")
_tapes: Remembered[int] = Remembered(100)
_Named = Iterator["tuple[str, Any]"]


class _Reached(NamedTuple):
    """A value, and the way to it from one of the user's variables."""

    path: str
    name: str
    value: Any
    file: str
    parts: int
    is_in_generator: bool = False
    """If so, `name` is the generator's, because the variable's own is unknown."""
    kind: str = "collection"


class Holdings:
    def __init__(self) -> None:
        self._until = thread_time() + SEARCH_SHARE * MOST_S
        self._found: dict[int, dict[str, Any]] = {}
        self._visited: set[int] = set()
        self._counted: set[int] = set()
        self._opaque = False
        # The arrays that were found and are views, under the array that owns their memory.
        self._views: dict[int, list[int]] = {}

    def take(self, frame: FrameType | None) -> list[dict[str, Any]]:
        """Return the largest collections that can be reached from this thread's frames and the user's modules."""
        pending: deque[_Reached] = deque()
        for file, scope in _scopes(frame, until=(thread_time() + self._until) / 2):
            pending += [_Reached(name, name, value, file, 0) for name, value in scope]
        figures = fields(sys.modules.get("matplotlib._pylab_helpers")).get("Gcf")
        if issubclass(type(figures), type):
            open_figures = namespace_of(figures).get("figs")
            pending.append(_Reached("pyplot's open figures", "", open_figures, "", 0, kind="figures"))
        while pending and thread_time() < self._until:
            reached = pending.popleft()
            key = id(reached.value)
            if id(type(reached.value)) not in _FLAT and key not in self._visited:
                self._visited.add(key)
                attempt(self._measure, reached)
                if reached.parts < MAX_PATH_PARTS:
                    pending += attempt(_reached_through, reached) or ()
            if key in self._found:
                ways = self._found[key]["generators" if reached.is_in_generator else "aliases"]
                if len(ways) < MAX_ALIASES:
                    ways.append((reached.file, reached.name))
        self._count_views_once()
        ranked = sorted(self._found.values(), key=lambda each: -each["bytes"] - 1000 * each["items"] * each["opaque"])
        return ranked[:MOST_KEPT]

    def _count_views_once(self) -> None:
        """An array's memory counts for the array if that was found, and is otherwise shared among its views."""
        for owner, views in self._views.items():
            for view in views:
                self._found[view]["bytes"] = 0 if owner in self._found else self._found[view]["bytes"] // len(views)

    def _measure(self, reached: _Reached) -> None:
        """Add the value to what has been found, if it is something that can grow."""
        value = reached.value
        kept_kind = reached.kind
        kind = collection_class(value)
        most = None
        self._opaque, self._counted = False, set()
        if type(value) is _CACHED:
            most, items = _CACHED.cache_info(value)[2:]
            size = self._cache_size(value, most, items)
        elif kind is not None:
            items, size = kind.__len__(value), self._size(value, 0)
            most = vars(deque)["maxlen"].__get__(value) if kind is deque else None
        elif _owner_of_view(value) is not None:
            owner = _owner_of_view(value)
            items, size = 0, self._size(owner, 0)
            self._views.setdefault(id(owner), []).append(id(value))
        elif _array_class(value) is not None or is_library_object(value, "pandas", "DataFrame"):
            items, size = 0, self._size(value, 0)
        elif is_a(value, "GradientTape") and fields(value).get("_persistent") is True:
            items, size, self._opaque = (_tapes.get(value) or 0) + 1, 0, True  # it grows for as long as it is used
            _tapes.put(value, items)
            kept_kind = "tape"
        else:
            return
        facts = {"items": items, "bytes": int(size), "opaque": self._opaque, "most_items": most}
        self._found[id(value)] = {
            "name": reached.path[:200],
            "kind": kept_kind,
            "aliases": [],
            "generators": [],
            **facts,
        }

    def _cache_size(self, cached: Any, most: int | None, items: int) -> float:
        if most is not None and items > MAX_LISTED_ENTRIES:
            self._opaque = True
            return 0
        held = gc.get_referents(cached)
        if len(held) > 2 * CACHE_FIELDS:
            del held[-CACHE_FIELDS:]
        return self._size(held, 0)

    def _size(self, value: Any, depth: int) -> float:
        """What many others refer to counts for its share, or one large array would be multiplied by all its views."""
        sharers = max(sys.getrefcount(value) - OWN_REFERENCES, 1) if depth else 1
        if sharers == 1 and id(value) in self._counted:
            return 0
        self._counted.add(id(value))
        return self._whole_size(value, depth) / sharers

    def _whole_size(self, value: Any, depth: int) -> float:
        if depth > DEPTH or thread_time() > self._until:
            return 0
        if id(type(value)) in _FLAT:
            return sys.getsizeof(value)
        kind = collection_class(value)
        if kind is not None:
            return self._collection_size(value, kind, depth)
        array = _array_class(value)
        if array is not None:  # a view keeps the whole of its base
            base = array.base.__get__(value)
            return float(array.nbytes.__get__(value) if base is None else self._size(base, depth or 1))
        if is_library_object(value, "tensorflow", "EagerTensor") and may_read_tensors():
            self._opaque = True  # each costs more than its elements
            return float(value._num_elements() * value.dtype.size)
        if package_of(type(value)) in _OPAQUE:
            self._opaque = True
            return 0
        if issubclass(type(value), (type, ModuleType, FunctionType)):
            return 0
        return object.__sizeof__(value) + sum(self._size(each, depth + 1) for each in referents(value)[:MAX_REFERENTS])

    def _collection_size(self, value: Any, kind: Any, depth: int) -> float:
        is_sequence = kind is list or kind is tuple
        sample = some_items(value, kind, 5 * SAMPLE if is_sequence and not depth else SAMPLE)
        if kind.__len__(value) and not sample:
            self._opaque = True  # only its table is counted
        mean = sum(self._size(each, depth + 1) for each in sample) / max(len(sample), 1)
        return float(kind.__sizeof__(value) + mean * kind.__len__(value))


def _array_class(value: Any) -> Any:
    """Return `numpy.ndarray` if the value is one. A subclass's `nbytes` and `base` may be the job's properties."""
    for kind in mro_of(type(value)):
        if name_of_class(kind) == "ndarray" and module_of(kind) == "numpy":
            return kind
    return None


def _owner_of_view(value: Any) -> Any:
    array = _array_class(value)
    return None if array is None else array.base.__get__(value)


def _file_of(kind: type) -> str | None:
    """Return the file that defines a class, if it is one of the user's own."""
    module = module_of(kind)
    file = fields(sys.modules.get(module)).get("__file__", "<cell>" if module == "__main__" else None)
    return file if type(file) is str and file and is_users(file) and not is_installed(file) else None


def _scopes(frame: FrameType | None, until: float) -> Iterator[tuple[str, _Named]]:
    """Yield the variables of the user's frames and modules, each lot with its file, until that time of the thread's."""
    modules: dict[int, tuple[str, Any]] = {}
    while frame is not None and thread_time() < until:
        code = frame.f_code
        if is_users(code.co_filename):
            names = tuple(dict.fromkeys(code.co_varnames + code.co_cellvars + code.co_freevars))
            yield code.co_filename, zip(names, variables(frame, names))
            modules[id(frame.f_globals)] = code.co_filename, frame.f_globals
        elif is_keras_loop(code):
            yield "", _given_to_keras(frame)
        frame = frame.f_back
    for file, scope in modules.values():
        if thread_time() < until:
            yield file, _public(first_entries(scope, MAX_NAMES))
    for module in list(sys.modules.values()):
        scope = fields(module)
        source = scope.get("__file__")
        if type(source) is not str or "-packages/" in source or id(scope) in modules:
            continue
        if thread_time() > until:
            return
        if is_users(source):
            modules[id(scope)] = source, scope
            yield source, _public(first_entries(scope, MAX_NAMES))


def _given_to_keras(loop: FrameType) -> _Named:
    """Yield the user's objects among a Keras loop's arguments. One that was made in the call has no other name."""
    *given, callbacks = variables(loop, ("x", "validation_data", "self", "callbacks"))
    listed = fields(callbacks).get("callbacks")
    if type(listed) is list:
        given += listed[:MAX_NAMES]
    for each in given:
        if type(each) is GeneratorType or _file_of(type(each)):
            yield class_name(each), each


def _public(entries: list[tuple[Any, Any]]) -> _Named:
    return ((name, value) for name, value in entries if type(name) is str and not name.startswith("__"))


def _is_a_name(key: Any) -> bool:
    """Other keys are the job's data, such as a token or an address, and are not to be stored."""
    return type(key) is str and (len(key) <= 12 or (len(key) <= 32 and key.replace("_", "").replace("/", "").isalpha()))


def _reached_through(holder: _Reached) -> list[_Reached]:
    if type(holder.value) is GeneratorType:
        file = holder.value.gi_code.co_filename
    else:
        file = _file_of(type(holder.value)) or holder.file
    reached = []
    for key, value in _parts(holder.value):
        part = holder._replace(path=holder.path + key, value=value, file=file, parts=holder.parts + 1)
        if type(holder.value) is GeneratorType:
            part = part._replace(name=holder.value.gi_code.co_name, is_in_generator=True)
        elif key.startswith("."):
            part = part._replace(name=key[1:], is_in_generator=False)
        reached.append(part)
    return reached


def _parts(value: Any) -> _Named:
    """What it holds under a name, or at a place in a short collection."""
    kind = collection_class(value)
    if kind is dict and dict.__len__(value) <= MAX_KEYS:
        yield from ((f"[{key!r}]" if _is_a_name(key) else "[…]", each) for key, each in first_entries(value, MAX_KEYS))
    elif (kind is list or kind is tuple) and kind.__len__(value) <= SAMPLE:
        yield from ((f"[{at}]", each) for at, each in enumerate(some_items(value, kind, SAMPLE)))
    elif type(value) is GeneratorType and is_users(value.gi_code.co_filename):
        # Another thread may be running it, so its frame is not read, and its variables have no names.
        held = [each for each in gc.get_referents(value) if collection_class(each) is not None][:MAX_KEYS]
        yield from ((f".{value.gi_code.co_name}#{at}", each) for at, each in enumerate(held))
    elif type(value) is MethodType:
        yield ".__self__", value.__self__
    elif type(value) is FunctionType and is_users(value.__code__.co_filename):
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or ()):
            yield "." + name, attempt(getattr, cell, "cell_contents")
        names = value.__code__.co_varnames[: value.__code__.co_argcount]
        defaults = value.__defaults__ if type(value.__defaults__) is tuple else ()
        yield from (("." + name, each) for name, each in zip(reversed(names), reversed(defaults)))
    elif issubclass(type(value), type):
        if _file_of(value):
            entries = list(islice(namespace_of(value).items(), MAX_NAMES))
            yield from (("." + name, each) for name, each in _public(entries))
    elif _file_of(type(value)) or type(value) is SimpleNamespace or class_name(value) == "Queue":
        yield from (("." + name, each) for name, each in _public(first_entries(fields(value), MAX_NAMES)))
