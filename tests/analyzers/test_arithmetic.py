"""FLOPs, rates and limits, against counts by hand, makers' figures and XProf."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.recorded import JOBS, analyzed
from tfscope.analyzers.graph.costs import Costs, step_flops
from tfscope.analyzers.trace.hardware import peak_of
from tfscope.analyzers.workload.roofline import rated
from tfscope.recording.notes import Graph, GraphNode
from tfscope.recording.tables import Steps
from tfscope.recording.trace import Processor
from tfscope.render.devices import limit_of, ran_on
from tfscope.report.machine import Op, Peak


def test_the_graph_and_xla_agree_with_a_count_by_hand(tmp_path):
    forward = {
        "dense": 2 * 8 * 50 * 30,
        "dense_on_sequences": 2 * 8 * 12 * 50 * 30,
        "reshaped": 2 * 8 * 24 * 25 * 30,
        "conv": 2 * 8 * 9 * 9 * 16 * 3 * 3 * 3,
        "attention": 4 * (2 * 8 * 10 * 64 * 64) + 2 * (2 * 8 * 4 * 10 * 10 * 16),
    }
    done = subprocess.run([sys.executable, JOBS / "arithmetic.py"], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    for name, (graph, xla) in json.loads(done.stdout).items():  # each product has two gradients of its own size
        assert (name, graph, xla) == (name, 3 * forward[name], pytest.approx(3 * forward[name], rel=0.1))


@pytest.mark.parametrize(
    ("capability", "vendor", "mhz", "cores", "teraflops"),
    [(7.0, "", 1530, 80, 125), (8.0, "Nvidia", 1410, 108, 312), (9.4, "AMD", 2100, 304, 1307)],
)
def test_a_cards_peak_is_what_its_maker_states(capability, vendor, mhz, cores, teraflops):
    peak = peak_of(Processor("GPU:0", "gpu", None, capability, vendor, mhz * 1e6 * cores))
    assert peak.flops_16_per_s == pytest.approx(teraflops * 1e12, rel=0.01)


def test_a_card_that_is_not_known_has_no_peak():
    assert peak_of(Processor("GPU:0", "gpu", None, 13.0, "Nvidia", 1e11)) is None


def test_an_op_is_limited_by_the_peak_that_allows_it_less():
    peak = Peak("table", 1e12, 8e12, 1e11)
    product = rated(Op("a", "MatMul", "GPU:0", 1, 2.0, flops=1e12, bytes=2e10, bits=32), peak)
    halved = rated(Op("a", "MatMul", "GPU:0", 1, 2.0, flops=1e12, bytes=2e10, bits=16), peak)
    library = rated(Op("a", "custom-call", "GPU:0", 1, 2.0, bytes=2e10), peak)
    assert [(op.bound, op.share_of_peak) for op in (product, halved, library)] == [
        ("arithmetic", 0.5),
        ("memory", 0.1),
        (None, None),
    ]


def test_a_fused_product_is_found_under_its_activations_name_and_edges_do_not_change_a_step():
    nodes = [("d/MatMul", "MatMul", (), (0, 100, 40, 8)), ("d/Add", "BiasAdd", ("d/MatMul",), (0, 0, 0, 8))]
    nodes += [("d/Relu", "Relu", ("d/Add",), (0, 0, 0, 8))]
    graph = Graph("step", tuple(GraphNode(name, kind, inputs, cost=cost) for name, kind, inputs, cost in nodes))
    ops = Costs([graph], Steps.of(batch_size=[32])).added_to([Op("d/Relu", "_MklNativeFusedMatMul", "CPU:0", 7, 1.0)])
    assert step_flops([(ops, 8)]) == 3200
    assert step_flops([([*ops, Op("other", "MatMul", "CPU:0", 8, 1.0)], 8)]) is None


def test_rates_agree_with_xprofs_roofline(shared, tmp_path):
    convert = pytest.importorskip("xprof.convert.raw_to_tool_data")
    path = shutil.copy(shared / "public/xplane/jax-rocm-conv/host.xplane.pb", tmp_path)
    ops = {op["name"]: op for op in analyzed(path)["ops"]}
    table = json.loads(convert.xspace_to_tool_data([path], "roofline_model", {"use_saved_result": False})[0])[0]
    names = [column["id"] for column in table["cols"]]
    rows = [dict(zip(names, [cell and cell.get("v") for cell in row["c"]], strict=True)) for row in table["rows"]]
    theirs = {row["operation"]: row for row in rows if row["step"] == "Total" and row["operation"] in ops}
    copying, convolution = ops["input_transpose_fusion"], ops["cudnn-conv.1.0"]
    assert copying["bytes"] / copying["self_s"] == pytest.approx(theirs[copying["name"]]["hbm_bw"] * 2**30, rel=0.1)
    # XProf counts the whole op again for each of its two kernels.
    each = theirs[convolution["name"]]
    assert convolution["flops_per_s"] == pytest.approx(
        each["measured_flop_rate"] * 1e9 * 5 / each["occurrences"], rel=0.1
    )
    assert (copying["bound"], theirs[copying["name"]]["bound_by"]) == ("memory", "HBM")


@pytest.mark.parametrize(("steps", "flops"), [(3, None), (30, 120 * 50)])
def test_the_arithmetic_of_a_loop_is_counted_only_from_many_steps(steps, flops):
    runs = 120 * steps
    assert step_flops([([Op("while/MatMul", "MatMul", "CPU:0", runs, 1.0, flops=50 * runs)], steps)]) == flops


def test_an_op_on_a_cpu_is_given_its_rate_and_no_share_of_a_peak_that_it_may_have_set_itself():
    op = Op("dense", "MatMul", "CPU:0", 10, 2.0, flops=4e11, bytes=1e9, bits=32)
    assert limit_of(rated(op, Peak("measured", 2e11, None, 1e10))) == "arithmetic, at 200 GFLOP/s"


@pytest.mark.parametrize(("flops", "limit"), [(4e10, ""), (4e9, "neither arithmetic nor memory")])
def test_an_op_on_a_cpu_is_not_said_to_be_limited_by_a_peak_that_it_is_far_from(flops, limit):
    op = Op("dense", "MatMul", "CPU:0", 10, 2.0, flops=flops, bytes=1e8, bits=32)
    assert limit_of(rated(op, Peak("measured", 2e11, None, 1e10))) == limit


def test_an_op_of_the_input_pipeline_is_marked_among_the_steps_ops():
    assert ran_on(Op("load", "PyFunc", "CPU:0", 10, 2.0, category="input")) == "CPU:0, for input"
    assert ran_on(Op("dense", "MatMul", "CPU:0", 10, 2.0)) == "CPU:0"
