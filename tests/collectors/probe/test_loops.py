"""The probe finds steps, epochs and batch sizes in unchanged jobs."""

import pytest

from tests.recorded import counts_of, expected_loops, record_each
from tfscope.recording.notes import Graph, Pipeline

# The newest TensorFlow has no Estimator; benchmarks/compatibility.py runs it on those that do.
EXPECTED = {name: counts for name, counts in expected_loops().items() if name != "estimator"}


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    return record_each(tmp_path_factory.mktemp("loops"), [f"loops:{name}" for name in EXPECTED])


@pytest.mark.parametrize("name", EXPECTED)
def test_counts_are_exact(recordings, name):
    recording = recordings[f"loops:{name}"]
    assert recording is not None, "the job failed, or was not recorded"
    assert not any("fault" in warning for warning in recording.ranks[0].warnings)
    assert counts_of(recording) == EXPECTED[name]


def test_a_pipeline_is_described_with_the_lines_that_built_it(recordings):
    batch, slices = recordings["loops:eager"].ranks[0].notes(Pipeline)[0].stages
    assert (batch.kind, batch.size, batch.cardinality) == ("Batch", 10, 10)
    assert (slices.kind, slices.cardinality, slices.element_bytes) == ("TensorSlice", 100, 20)
    assert batch.file.endswith("loops.py")


def test_a_graph_is_saved_with_its_edges_and_source_lines(recordings):
    [graph] = recordings["loops:function_over_dataset"].ranks[0].notes(Graph)
    product = next(node for node in graph.nodes if node.name == "matmul")
    assert "x" in product.inputs
    assert product.file.endswith("loops.py")
