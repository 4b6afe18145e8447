import networkx as nx
import pytest

from tests import xplanes
from tfscope.analyzers.graph import structure_of
from tfscope.analyzers.graph.layers import FUSED, layers_of
from tfscope.analyzers.trace import summarise
from tfscope.collectors.xplane import read_xplane
from tfscope.recording import Rank
from tfscope.recording.notes import Graph, GraphNode
from tfscope.report.machine import Op

DIAMOND = (
    GraphNode("x", "Placeholder"),
    GraphNode("first", "MatMul", ("x",), file="model.py", line=3),
    GraphNode("folded_away", "Identity", ("first",)),
    GraphNode("long", "MatMul", ("folded_away",), file="model.py", line=4),
    GraphNode("short", "MatMul", ("first",)),
    GraphNode("last", "MatMul", ("long", "short")),
)


@pytest.fixture
def structure(tmp_path):
    def of(job, *notes):
        rank = Rank()
        rank.add(*notes)
        return structure_of(rank, [summarise(read_xplane(job.save(tmp_path / "job.xplane.pb")))])

    return of


def diamond_on_one_core(prefix=""):
    job = xplanes.Job()
    for start in (0, 2000):
        run = job.call(start, 1000)
        for name, offset, duration in (("first", 0, 100), ("long", 100, 500), ("short", 600, 300), ("last", 900, 100)):
            job.op(run, f"{prefix}{name}:MatMul", start + offset, duration)
    return job


def test_dataflow_shows_which_ops_could_have_run_side_by_side(structure):
    found = structure(diamond_on_one_core(), Graph("step", DIAMOND))
    graph = found.graph
    assert graph.edges_from == "dataflow" and nx.is_directed_acyclic_graph(graph.graph)
    assert [(node.name.partition(":")[0], round(node.seconds * 1e6)) for node in found.critical_path] == [
        ("first", 100),
        ("long", 500),
        ("last", 100),
        ("Python between TensorFlow calls", 1000),
    ]
    assert [round(slack * 1e6) for slack in graph.slack_s] == [0, 0, 200, 0, 0]
    assert (graph.replay(cores=1), graph.replay(cores=2)) == pytest.approx((2000e-6, 1700e-6))
    assert graph.replay(lambda node: 0 if node.name == "long:MatMul" else node.seconds, 2) == pytest.approx(1500e-6)
    assert (found.ops[0].name, found.ops[0].file, found.ops[0].line) == ("long", "model.py", 4)


@pytest.mark.parametrize(("call", "prefix"), [("StatefulPartitionedCall",) * 2, ("while", "while/body/_1")])
def test_ops_of_inlined_functions_are_found_in_the_saved_graph(structure, call, prefix):
    graph = Graph("step", (GraphNode(call, "Call", calls=("inner",)),), {"inner": DIAMOND})
    assert structure(diamond_on_one_core(f"{prefix}/"), graph).graph.replay(cores=2) == pytest.approx(1700e-6)


def test_without_a_matching_graph_no_parallelism_is_promised(structure):
    graph = structure(diamond_on_one_core(), Graph("other", (GraphNode("first", "MatMul"),))).graph
    assert (graph.edges_from, graph.replay(cores=8)) == ("trace", pytest.approx(2000e-6))


def test_the_critical_path_of_a_recorded_step_is_the_longest_that_networkx_finds():
    found = structure_of(Rank(), [summarise(read_xplane(xplanes.SAMPLES / "keras_mlp.xplane.pb"))])
    graph = found.graph.graph.copy()
    graph.add_edges_from(("start", index) for index in found.graph.graph)
    for _, after, edge in graph.edges(data=True):
        edge["weight"] = graph.nodes[after]["node"].dispatch_s + graph.nodes[after]["node"].seconds
    assert sum(node.seconds for node in found.critical_path) == pytest.approx(nx.dag_longest_path_length(graph))


def faster_device(node):
    return 0 if node.category == "compute" else node.seconds


def test_python_that_overlaps_the_device_limits_what_a_faster_device_gives(structure):
    job = xplanes.Job()
    for start in (0, 1000):
        job.op(job.call(start, 100), "a:MatMul", start + 100, 900)
        job.host.event("python", "Tensor WaitReady", start + 500, 500)
    graph = structure(job).graph
    assert graph.replay(lambda node: 0 if node.category == "host" else node.seconds) == pytest.approx(1000e-6)
    assert graph.replay(faster_device) == pytest.approx(500e-6)


def test_a_faster_gpu_cannot_outrun_its_launches(structure):
    graph = structure(xplanes.gpu_job(kernels=10, kernel_us=100, launch_every_us=20, between_us=300)).graph
    assert graph.replay() == pytest.approx(1305e-6)
    assert graph.replay(faster_device) == pytest.approx((9 * 20 + 5 + 300) * 1e-6)


def test_layers_split_into_forward_backward_and_optimizer():
    names = {
        "StatefulPartitionedCall/model/conv/Relu:_FusedConv2D": 1,
        "replica_1/model/conv/convolution/ReadVariableOp:ReadVariableOp": 2,
        "gradient_tape/model/conv/convolution/Conv2DBackpropFilter:Conv2DBackpropFilter": 4,
        "gradients/model/conv/Relu_grad/ReluGrad:ReluGrad": 8,
        "Adam/Adam/update_1/ResourceApplyAdam:ResourceApplyAdam": 16,
    }
    ops = [Op(*name.split(":"), "CPU:0", 1, seconds) for name, seconds in names.items()]
    ops.append(Op("fusion.1", "fusion", "CPU:0", 1, 32, members=("model/conv/Relu:Relu", "model/dense/MatMul:MatMul")))
    ops.append(Op("DecodeJpeg", "DecodeJpeg", "CPU:0", 1, 64, "input"))
    assert [tuple(vars(layer).values()) for layer in layers_of(ops)] == [
        (FUSED, 32, 0, 0),
        ("Adam", 0, 0, 16),
        ("model/conv", 3, 12, 0),
    ]


def test_a_recorded_keras_model_rolls_up_into_its_own_layers():
    layers = structure_of(Rank(), [summarise(read_xplane(xplanes.SAMPLES / "keras_mlp.xplane.pb"))]).layers
    dense = {layer.name for layer in layers if layer.forward_s and layer.backward_s and "dense" in layer.name}
    assert dense == {"sequential/dense", "sequential/dense_1", "sequential/dense_2"}
    assert [layer.name for layer in layers if layer.optimizer_s] == ["adam"]
