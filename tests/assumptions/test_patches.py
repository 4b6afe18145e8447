"""What a user's patch newly relies on."""

from types import SimpleNamespace

import pytest

from tests.assumptions.projects import MAIN, Written
from tfscope.analyzers.facts.survey import Survey
from tfscope.assumptions.patches import counts_steps
from tfscope.editing.diffs import changed_lines
from tfscope.tune.patch_hazards import verdict_on_patch

SOURCE = """
import functools
model, table, seen = keras.Sequential(), np.ones(3), {}
model.compile("sgd", run_eagerly=True)

def scale(index):
    return table[index] * 2

@tf.function
def old(x):
    return x * np.random.rand()

def step(x):
    return old(model(x)) * scale(0)

def sample(x):
    return x + tf.random.normal([])

for epoch in range(9):
    LATER
    for x in range(9):
        step(sample(tf.ones(1)) * table.sum())
model.fit(data, steps_per_epoch=10)
"""
EDITS = {
    "memoised": ("def scale", "@functools.cache\ndef scale"),
    "remembered": (
        "    return table[index] * 2",
        "    if index not in seen:\n        seen[index] = table[index] * 2\n    return seen[index]",
    ),
    "hoisted": ("for epoch", "total = table.sum()\nfor epoch"),
    "compiled": ("def scale", "@tf.function\ndef scale"),
}


def answer(source, old, new):
    assert old in source
    projects = Written(source), Written(source.replace(old, new))

    def side(own, other):
        lines = changed_lines(own.files[MAIN].encode(), other.files[MAIN].encode())
        return SimpleNamespace(survey=Survey()), own.judge, lambda _, line: line in lines

    return verdict_on_patch(side(*projects), side(*reversed(projects))).answer


@pytest.mark.parametrize("edit", EDITS)
def test_a_patch_that_keeps_a_result_is_safe_only_if_what_it_came_from_stays_the_same(edit):
    answers = [answer(SOURCE.replace("LATER", later), *EDITS[edit]) for later in ("pass", "table[0] = epoch")]
    assert answers == ["safe", "unsafe"]


def test_a_value_may_be_moved_as_far_as_the_loop_that_changes_it():
    source = SOURCE.replace("LATER", "table[0] = epoch")
    assert answer(source, "    for x in", "    total = table.sum()\n    for x in") == "safe"


def test_a_function_that_draws_with_tensorflow_may_be_compiled_whatever_the_job_already_relied_on():
    assert answer(SOURCE.replace("LATER", ""), "def sample", "@tf.function\ndef sample") == "safe"


@pytest.mark.parametrize(("count", "expected"), [(5, "safe"), (4, "unsafe")])
def test_a_patchs_steps_per_execution_must_divide_the_limits(count, expected):
    assert answer(SOURCE.replace("LATER", ""), "run_eagerly=True", f"steps_per_execution={count}") == expected


@pytest.mark.parametrize(
    ("later", "counts"), [("seen[0] = epoch", False), ("seen[0] += 1", True), ("model.optimizer.iterations", True)]
)
def test_a_job_that_counts_its_steps_is_recognised(later, counts):
    assert counts_steps(Written(SOURCE.replace("LATER", later)).judge.analysis) == counts
