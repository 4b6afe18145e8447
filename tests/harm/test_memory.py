"""A trace window stays within its memory, whatever a step holds."""

import sys

import pytest

from tests.processes import tfscope
from tfscope.analyzers.job.analysis import analyze
from tfscope.storage.load import load

pytestmark = pytest.mark.slow

# Traced whole, one of its steps takes about 900 MB.
SWARM = """
import resource, tensorflow as tf
weight = tf.Variable(1.0)

@tf.function
def step(count):
    total = tf.data.Dataset.range(count).map(lambda x: x + 1).batch(count).get_single_element()[0]
    with tf.GradientTape() as tape:
        loss = weight * tf.cast(total, tf.float32)
    weight.assign_sub(tape.gradient(loss, weight))

for number in range(13):
    step(tf.constant(80_000 if number in (0, 11) else 10, tf.int64))
    if number in (5, 12):
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
"""


def test_a_step_of_very_many_events_adds_less_than_256_mb_and_the_report_says_that_it_was_cut(tmp_path):
    (tmp_path / "job.py").write_text(SWARM)
    done = tfscope("run", "-q", "-o", "r", "--", sys.executable, "job.py", cwd=tmp_path)
    before_mb, after_mb = map(int, done.stdout.split())
    recording = load([tmp_path / "r"])
    assert (after_mb - before_mb < 256, analyze(recording).steps.count) == (True, 13)
    assert any("256 MB" in each for each in recording.ranks[0].warnings)


# Each step keeps 60 MB, which is more than a window's events may take.
GROWING = """
import numpy as np, tensorflow as tf
weight = tf.Variable(1.0)

@tf.function
def step(x):
    with tf.GradientTape() as tape:
        loss = weight * x
    weight.assign_sub(tape.gradient(loss, weight))

kept = []
for number in range(24):
    step(tf.constant(1.0))
    if number >= 9:
        kept.append(np.ones(60 * 2**20, "uint8"))
"""


def test_a_job_whose_own_memory_grows_still_gets_a_trace(tmp_path):
    (tmp_path / "job.py").write_text(GROWING)
    tfscope("run", "-q", "-o", "r", "--", sys.executable, "job.py", cwd=tmp_path)
    [rank] = load([tmp_path / "r"]).ranks
    assert rank.traces
    assert not any("given up" in each for each in rank.warnings)
