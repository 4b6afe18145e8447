"""A job's own traces come first."""

import sys

import pytest

from tests.processes import tfscope
from tfscope.storage import store

# It asks for a trace once a window is open.
TRACES_ITSELF = """
import sys, tensorflow.compat.v1 as tf
tf.disable_v2_behavior()
weight = tf.get_variable("w", initializer=2.0)
train = tf.train.GradientDescentOptimizer(0.01).minimize(weight**2)
window = sys._tfscope_probe.current._journal.windows
with tf.Session() as session:
    session.run(weight.initializer)
    for _ in range(5000):
        traced = tf.RunMetadata()
        options = tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE * (window._window is not None))
        session.run(train, options=options, run_metadata=traced)
        if options.trace_level:
            break
print(bool(traced.step_stats.dev_stats))
"""


@pytest.mark.slow
def test_a_session_run_that_asks_for_a_trace_inside_a_window_gets_it(tmp_path):
    done = tfscope("run", "-q", "-o", "r", "--", sys.executable, "-c", TRACES_ITSELF, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "True\n"), done.stderr
    assert any("RunOptions" in warning for warning in store.read(tmp_path / "r").ranks[0].warnings)
