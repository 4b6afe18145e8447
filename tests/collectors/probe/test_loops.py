"""The probe finds steps, epochs and batch sizes in unchanged jobs."""

import sys

import numpy as np
import pytest

from tests.recorded import counts_of, expected_loops, record_each, selected, tfscope
from tfscope.recording.notes import Graph, Pipeline, Site
from tfscope.recording.tables import CallFlag, StepKind
from tfscope.storage.load import load

# The newest TensorFlow has no Estimator; benchmarks/compatibility.py runs it on those that do.
EXPECTED = {name: counts for name, counts in expected_loops().items() if name != "estimator"}
# One for each way of finding steps. The rest run under `make test-slow`.
QUICK = {
    "fit",
    "fit_keras2",
    "on_batch",
    "function_over_dataset",
    "eager",
    "long_with_exceptions",
    "session_with_feeds",
    "marked_by_hand",
}


@pytest.fixture(scope="module")
def recordings(request, tmp_path_factory):
    names = [f"loops:{name}" for name in selected(request, "name")]
    return record_each(tmp_path_factory.mktemp("loops"), names)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in EXPECTED]
)
def test_counts_are_exact(recordings, name):
    recording = recordings[f"loops:{name}"]
    assert recording is not None, "the job failed, or was not recorded"
    assert not any("fault" in warning for warning in recording.ranks[0].warnings)
    assert counts_of(recording) == EXPECTED[name]


@pytest.mark.parametrize("name", ["eager"])
def test_a_pipeline_is_described_with_the_lines_that_built_it(recordings, name):
    batch, slices = recordings[f"loops:{name}"].ranks[0].notes(Pipeline)[0].stages
    assert (batch.kind, batch.size, batch.cardinality) == ("Batch", 10, 10)
    assert (slices.kind, slices.cardinality, slices.element_bytes) == ("TensorSlice", 100, 20)
    assert batch.file.endswith("loops.py")


@pytest.mark.parametrize("name", ["function_over_dataset"])
def test_a_graph_is_saved_with_its_edges_and_source_lines(recordings, name):
    [graph] = recordings[f"loops:{name}"].ranks[0].notes(Graph)
    product = next(node for node in graph.nodes if node.name == "matmul")
    assert "x" in product.inputs
    assert product.file.endswith("loops.py")


@pytest.mark.parametrize("name", ["long_with_exceptions"])
def test_every_call_of_a_long_loop_is_recorded_at_its_own_line(recordings, name):
    rank = recordings[f"loops:{name}"].ranks[0]
    calls, steps = rank.calls, rank.steps[rank.steps.kind == StepKind.TRAIN]
    lambdas = sorted((site.line, site.id) for site in rank.notes(Site) if "lambda" in site.name)
    by_line = [calls[np.isin(calls.site, [id for at, id in lambdas if at == line])] for line in dict(lambdas)]
    assert [len(each) for each in by_line] == [603, 3]
    assert np.flatnonzero(by_line[0].flags & CallFlag.TRACED).tolist() == [0, 200, 351, 401]
    assert steps.batch_size.tolist() == ([10] * 200 + [5]) * 3
    assert steps.index.tolist() == list(range(201)) * 3


LONE_CALLS = """
import keras, numpy as np
x = np.ones((10, 4), "float32")
base = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4)])
base.compile("sgd", "mse")
base(x)  # before any training, this only tries the model out
for _ in range(30):
    base.train_on_batch(x, x)
inputs = keras.Input((4,))
model = keras.Model(inputs, base(inputs))  # this builds a model, and predicts nothing
base(x)
model(x)
"""


def test_once_a_model_has_trained_each_call_of_it_outside_a_loop_is_a_prediction(tmp_path):
    done = tfscope("run", "-q", "-o", tmp_path / "run", "--", sys.executable, "-c", LONE_CALLS)
    assert done.returncode == 0, done.stderr
    assert counts_of(load([tmp_path / "run"])) == (30, 0, 2, 10)
