"""The probe looks at the job's objects without running any hook of theirs, and in a bounded time."""

import collections
import functools
import gc
import importlib.util
import queue
import sys
import tracemalloc
import types
import weakref
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import numpy as np
import pytest
import wrapt

from tfscope.collectors.probe import arguments, datasets, guard, holdings, models, objects, settings

pytestmark = pytest.mark.slow

SPECIAL = "getattribute getattr len iter reversed getitem contains sizeof hash eq ne bool int index repr str call"
PROPERTIES = "__dict__ __class__ __name__ __module__ __mro__ __base__ nbytes shape base dtype values maxlen"
BASES = (object, list, tuple, dict, set, frozenset, collections.deque, str, int, Exception, types.ModuleType)


def hooks(called):
    """Return a class's namespace in which every method and property notes that it was run."""

    def hook(name):
        def run(*_):
            called.append(name)
            raise RuntimeError(name)

        return run

    methods = {f"__{name}__": hook(name) for name in SPECIAL.split()}
    return methods | {name: property(hook(name)) for name in PROPERTIES.split()}


@pytest.fixture
def hostile():
    """Objects and classes with every hook, and the list of those that have been run since they were made."""
    called = []
    on_classes = {name: each for name, each in hooks(called).items() if name not in ("__call__", "__hash__")}
    meta = type("Meta", (type,), {**on_classes, "__hash__": lambda kind: called.append("class hash") or 1})
    made = []
    for name in ("Thing", "EagerTensor", "ndarray", "DataFrame", "PerReplica", "Queue", "int64"):
        for base in BASES:
            kind = meta(name, (base,), hooks(called))
            made += [kind, kind("module") if base is types.ModuleType else kind()]
    made.append(np.ones(10**6, "uint8").view(type("Array", (np.ndarray,), hooks(called))))
    plain = type("Plain", (), {"__dict__": hooks(called)["__dict__"]})()
    made += [plain, wrapt.ObjectProxy(plain), weakref.proxy(plain)]
    called.clear()
    return types.SimpleNamespace(made=made, called=called)


def census_of(**variables):
    scope = {**variables, "take": lambda frame: holdings.Holdings().take(frame), "__name__": __name__}
    code = compile("found = take(__import__('sys')._getframe())", "/job/train.py", "exec")
    with ThreadPoolExecutor(1) as thread:  # which has none of pytest's frames
        thread.submit(exec, code, scope).result()
    return {each["name"]: each for each in scope["found"]}


def test_the_census_runs_no_hook(hostile, monkeypatch):
    monkeypatch.setattr(holdings, "MOST_S", 60)
    named = {f"value_{at}": each for at, each in enumerate(hostile.made)}
    nested = {f"list_{at}": [each, {"key": (each,)}] for at, each in enumerate(hostile.made)}
    with monkeypatch.context() as patch:
        for at, each in enumerate(hostile.made):
            patch.setitem(sys.modules, f"hostile_{at}", each)
        found = census_of(**named, **nested)
    assert hostile.called == []
    assert max(each["bytes"] for each in found.values()) >= 10**6  # the array's subclass is still measured


@pytest.mark.parametrize(
    "look",
    [
        objects.fields,
        objects.is_frameworks,
        objects.whole_number,
        objects.name_of,
        lambda value: objects.is_a(value, "Model"),
        lambda value: arguments.shapes((value, [value])),
        lambda value: arguments.first_size((value,)),
        lambda value: arguments.signature(value, (value,), {"x": value}),
        arguments.leaves,
        settings.of_process,
        settings._hears_batches,
        settings._padding,
        settings._held_by,
        lambda value: datasets.stages(value, datasets.Origins()),
        lambda value: models._described(value, {}),
        lambda value: models._is_own_init(sys._getframe(), value),
        lambda value: issubclass(type(value), Exception) and guard.is_ours(value),
    ],
)
def test_nothing_else_that_looks_at_an_object_runs_a_hook(hostile, look):
    for value in hostile.made:
        look(value)
    assert hostile.called == []


def test_a_lazy_module_stays_unloaded(tmp_path, monkeypatch):
    (tmp_path / "lazy.py").write_text(f"open({str(tmp_path / 'loaded')!r}, 'w').close()")
    spec = importlib.util.spec_from_file_location("lazy", tmp_path / "lazy.py")
    spec.loader = importlib.util.LazyLoader(spec.loader)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    monkeypatch.setitem(sys.modules, "lazy", module)
    monkeypatch.setattr(holdings, "MOST_S", 60)
    assert "modules" in census_of(lazy=module, modules=[module] * 10_000)
    assert not (tmp_path / "loaded").exists()


def test_looking_at_an_object_does_not_keep_its_class_alive():
    kind = type("Temporary", (), {})
    watched = weakref.ref(kind)
    assert objects.fields(kind()) == {}
    del kind
    gc.collect()
    assert watched() is None


MANY = 3_000_000


def emptied_from_the_front():
    cache = dict.fromkeys(range(MANY))
    for key in range(MANY - 3):
        del cache[key]
    return cache


def with_many_attributes():
    holder = types.SimpleNamespace()
    vars(holder).update(dict.fromkeys(map(str, range(MANY // 3))))
    return holder


def filled(container, add):
    collections.deque(map(getattr(container, add), range(MANY // 3)), 0)
    return container


def element():
    parent = ElementTree.Element("parent")
    parent.extend([ElementTree.Element("child")] * MANY)
    return parent


LARGE = {
    "frozenset": lambda: frozenset(range(MANY)),
    "set whose first slots are empty": lambda: set(range(MANY, 2 * MANY)),
    "dict whose first entries are deleted": emptied_from_the_front,
    "attributes": with_many_attributes,
    "lru_cache": lambda: filled(functools.lru_cache(MANY)(abs), "__call__"),
    "SimpleQueue": lambda: filled(queue.SimpleQueue(), "put"),
    "XML element": element,
}


@pytest.mark.parametrize("name", LARGE)
def test_no_single_step_of_the_census_lists_a_large_container(name, monkeypatch):
    """Time is not to be trusted on a busy machine. Listing a container takes memory in proportion, which is."""
    monkeypatch.setattr(holdings, "MOST_S", 60)
    large, heavy = LARGE[name](), bytes(10**6)
    tracemalloc.start()
    try:
        census_of(small=[])  # what any census takes depends on how many modules this process has loaded
        _, usual_bytes = tracemalloc.get_traced_memory()
        tracemalloc.reset_peak()
        found = census_of(large=large, held=[large, heavy], holder=[types.SimpleNamespace(inside=large)])
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert ("held" in found, peak_bytes - usual_bytes < 2**20) == (True, True), peak_bytes


def test_the_census_stops_when_its_time_is_up(monkeypatch):
    readings = iter(range(10**6))
    monkeypatch.setattr(holdings, "thread_time", lambda: next(readings) / 10_000)
    found = census_of(**{f"list_{at}": [[at]] * 100 for at in range(900)})
    assert found
    assert next(readings) / 10_000 <= holdings.MOST_S
