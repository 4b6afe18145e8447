"""What a program may rely on: the names that the manual shows."""

import importlib
import re
from importlib.resources import files
from pathlib import Path

import msgspec
import pytest

import tfscope
from tests.recorded import analyzed
from tests.screens import FROZEN
from tfscope.recording import InputError

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["api.md", "traces.md"])
def test_the_imports_that_the_manual_shows_work(page):
    imports = re.findall(r"^from (tfscope[\w.]*) import (\w+)$", (ROOT / "docs" / page).read_text(), re.MULTILINE)
    assert imports and all(hasattr(importlib.import_module(module), name) for module, name in imports)


def test_the_manuals_example_of_the_op_graph_runs(monkeypatch):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/traces.md").read_text(), re.DOTALL)
    monkeypatch.chdir(ROOT)
    names = {}
    exec(example, names)
    assert len(names["step"].graph) > 10


@pytest.mark.parametrize("paths", [FROZEN, str(FROZEN), [FROZEN]])
def test_analyze_returns_what_the_command_prints(paths, printed):
    assert msgspec.json.decode(msgspec.json.encode(tfscope.analyze(paths))) == printed


@pytest.fixture(scope="module")
def printed():
    return analyzed(FROZEN)


def test_compare_takes_two_runs_or_two_epochs():
    assert tfscope.compare(FROZEN, str(FROZEN)).ratio.estimate == pytest.approx(1)
    assert tfscope.compare(FROZEN, epochs=(3, 4)).causes[0].where.function == "rebuild_index"


@pytest.mark.parametrize(("paths", "cause"), [([], "at least one path"), ("nowhere", "no such file")])
def test_bad_input_raises_an_error_that_names_the_cause(paths, cause):
    with pytest.raises(InputError, match=cause):
        tfscope.analyze(paths)


def test_type_checkers_are_told_that_it_is_typed():
    assert files("tfscope").joinpath("py.typed").is_file()
