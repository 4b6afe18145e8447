"""The probe's count of the user's collections, and the search for the line that adds to one."""

import os
import sys
import threading
from types import ModuleType

import msgspec
import numpy as np
import pytest

from tfscope.collectors.probe import holdings
from tfscope.collectors.source.growth import lines_adding_to
from tfscope.collectors.source.lines import Sources
from tfscope.collectors.source.statements import Statements
from tfscope.recording.health_notes import Kept

JOB = """
import collections, functools, sys
touched = []
class Wary(list):
    def __len__(self): touched.append(1)
    def __iter__(self): touched.append(1)
    def __getitem__(self, at): touched.append(1)
    def __sizeof__(self): touched.append(1)
    def __getattribute__(self, name): touched.append(1)
class Agent:
    def __init__(self): self.memory = collections.deque(((row(), 1.0) for _ in range(30)), 500)
@functools.lru_cache(maxsize=None)
def load(key): return row()
def main():
    agent, wary, loop = Agent(), Wary([row() for _ in range(20)]), []
    loop.append(loop)
    for key in range(100): load(key)
    return take(sys._getframe())
"""


def test_collections_are_measured_without_running_the_jobs_code(monkeypatch):
    monkeypatch.setattr(holdings, "MOST_S", 10)
    scope = {"row": lambda: np.ones(10**6, "uint8"), "take": holdings.Holdings().take, "__name__": __name__}
    exec(compile(JOB, "/job/train.py", "exec"), scope)
    found = {each["name"]: each for each in scope["main"]()}
    sizes = [(found[name]["items"], round(found[name]["bytes"] / 1e6)) for name in ("agent.memory", "wary")]
    assert (sizes, found["agent.memory"]["most_items"], scope["touched"]) == ([(30, 30), (20, 20)], 500, [])
    assert (found["load"]["items"], found["load"]["bytes"]) == (100, pytest.approx(100e6, rel=0.2))


@pytest.mark.parametrize(
    ("statement", "adds"),
    [
        *((each, True) for each in ("seen.append(x)", "self.seen[key] = x", "seen += [x]", "seen[key].extend(x)")),
        *((each, True) for each in ("seen = np.concatenate([seen, x])", "seen.setdefault(key, []).append(x)")),
        *((each, False) for each in ("seen = []", "other.append(seen)", "x = seen[key]", "seen.pop()")),
    ],
)
def test_the_statement_that_adds(statement, adds):
    assert lines_adding_to(Statements(f"pass\n{statement}\n"), "seen") == [2] * adds


GENERATOR = """def batches():
  seen = []
  while True:
    seen.append(bytes(10**6))
    yield
feed = batches()
next(feed), next(feed)
"""
TAPE = """class GradientTape: __module__ = "tensorflow.python.eager.backprop"
tape = GradientTape()
tape._persistent = True
"""
FIGURES = """class Gcf: figs = {1: None}
helpers.Gcf = Gcf
def plot(): plt.subplots()
"""


@pytest.mark.parametrize(
    ("source", "name", "kind", "line"),
    [(GENERATOR, "feed.", "collection", 4), (TAPE, "tape", "tape", 2), (FIGURES, "pyplot", "figures", 3)],
    ids=["generator", "tape", "figures"],
)
def test_what_grows_is_found_with_its_kind_and_line(monkeypatch, tmp_path, source, name, kind, line):
    monkeypatch.setattr(holdings, "MOST_S", 10)
    monkeypatch.setattr(holdings, "MOST_KEPT", 10**6)
    monkeypatch.setitem(sys.modules, "matplotlib._pylab_helpers", helpers := ModuleType("helpers"))
    script = tmp_path / "train.py"
    script.write_text(source + "found = take(__import__('sys')._getframe())")
    scope = {"take": holdings.Holdings().take, "helpers": helpers}
    # In a thread of its own, so that this test's variables are not on the stack.
    job = threading.Thread(target=exec, args=(compile(script.read_text(), str(script), "exec"), scope))
    job.start()
    job.join()
    sources = Sources(os.getpid())
    sources.cite([(str(script), 1)])
    kept = sources.placed(next(msgspec.convert(each, Kept) for each in scope["found"] if each["name"].startswith(name)))
    assert (kept.kind, kept.file, kept.line) == (kind, str(script), line)


@pytest.mark.parametrize(
    ("stored", "name", "kind"),
    [
        ("agent.tape (a persistent GradientTape)", "agent.tape", "tape"),
        ("pyplot's open figures", "pyplot's open figures", "figures"),
        ("pyplot_data", "pyplot_data", "collection"),
    ],
)
def test_an_older_recording_gives_the_kind_in_the_name(stored, name, kind):
    kept = msgspec.json.decode(msgspec.json.encode({"name": stored, "items": 1, "bytes": 0}), type=Kept)
    assert (kept.name, kept.kind) == (name, kind)


def test_an_array_that_many_views_share_is_counted_once(monkeypatch):
    monkeypatch.setattr(holdings, "MOST_S", 10)
    scope = {"rows": list(np.ones((2000, 5000), "uint8")), "take": holdings.Holdings().take}
    exec(compile("found = take(__import__('sys')._getframe())", "/job/train.py", "exec"), scope)
    assert next(each["bytes"] for each in scope["found"] if each["name"] == "rows") == pytest.approx(10e6, rel=0.1)


@pytest.mark.parametrize("names", [("left", "right"), ("left", "pairs", "right")])
def test_named_views_and_their_array_are_counted_once_in_all(monkeypatch, names):
    monkeypatch.setattr(holdings, "MOST_S", 10)
    pairs = np.ones((2000, 5000), "uint8")
    arrays = {"pairs": pairs, "left": pairs[:, 0], "right": pairs[:, 1]}
    scope = dict(zip(names, map(arrays.get, names), strict=True), take=holdings.Holdings().take)
    del pairs, arrays  # this frame is searched too
    exec(compile("found = take(__import__('sys')._getframe())", "/job/train.py", "exec"), scope)
    sizes = {each["name"]: each["bytes"] for each in scope["found"] if each["name"] in names}
    assert sum(sizes.values()) == 10e6 == sizes.get("pairs", 10e6)


def test_a_key_is_kept_only_if_it_reads_as_a_name():
    from tfscope.collectors.probe.holdings import _parts

    keys = ["f1", "val_binary_accuracy", "hf_" + "a1B2" * 8, "someone@example.org", 7]
    assert [name for name, _ in _parts(dict.fromkeys(keys))] == ["['f1']", "['val_binary_accuracy']", *["[…]"] * 3]
