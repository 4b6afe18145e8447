"""What the probe says of real jobs' settings, models and graphs. Nothing here depends on how long anything takes."""

from dataclasses import asdict

import pytest

from tests.recorded import JOBS, record_each
from tfscope.analyzers.graph.dataflow import Dataflow
from tfscope.analyzers.graph.origins import origins_of, unrolled_in
from tfscope.analyzers.job.analysis import analyze
from tfscope.recording.model_notes import Fit, GraphSize, Layers
from tfscope.recording.notes import Graph, Pipeline, Retrace
from tfscope.report.machine import Op

pytestmark = pytest.mark.slow
NAMES = ("inside", "sequence_on_keras2", "sweep", "folds", "logged_gradient", "growing")
NAMES += ("sessions", "one_hot_and_inner_xla", "functions_in_turn", "pairs_of_padded", "compiled_in_turns")
NAMES += ("recurrent", "recurrent_on_keras2")
LINES = (JOBS / "structures.py").read_text().splitlines()


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    found = record_each(tmp_path_factory.mktemp("structures"), [f"structures:{name}" for name in NAMES])
    return lambda name: found[f"structures:{name}"]


def marked(word):
    return next(number for number, line in enumerate(LINES, 1) if line.endswith(f"# {word}"))


def origins(recording):
    [rank] = recording.ranks
    [graph] = rank.notes(Graph)
    ops = [
        Op(name, node.type, "CPU:0", 1, 1.0) for name, node in Dataflow(graph).nodes.items() if node.stack is not None
    ]
    return origins_of(ops, [graph], rank.notes(Layers)[-1].layers)


def test_the_settings_are_read_from_either_keras(recorded):
    three, two = (asdict(analyze(recorded(name)).settings) for name in ("inside", "sequence_on_keras2"))
    wanted = {"backend": "tensorflow", "jit_compile": False, "run_eagerly": False, "steps_per_execution": 2}
    assert three == three | wanted | {"dtype_policy": "float32", "strategy": None, "optimizer": "Adam"}
    assert two == two | {"run_eagerly": True, "steps_per_execution": 1, "dtype_policy": "float64", "workers": 2}
    held = recorded("sequence_on_keras2").ranks[0].latest(Fit)
    assert (held.examples, held.batch_size) == (100, 10)
    assert (three["keras"][0], two["keras"][0]) == ("3", "2")
    assert recorded("inside").ranks[0].latest(Fit).batch_callbacks == ("LambdaCallback",)


@pytest.mark.parametrize("job", ["recurrent", "recurrent_on_keras2"])
def test_a_layer_says_what_keeps_it_from_cudnn_or_xla(recorded, job):
    layers = {each.name: each for each in recorded(job).ranks[0].latest(Layers).layers}
    reasons = [layers[name].off_cudnn for name in ("dropping", "relu", "plain")]
    assert reasons == ["recurrent_dropout=0.25", "activation=relu", None]
    assert (layers["turn"].lacks_xla, layers["relu"].lacks_xla) == (job == "recurrent", False)
    assert layers["plain"].time_steps == 2
    traced = {each.layer.off_cudnn for each in origins(recorded(job)).values() if each.layer}
    assert traced == set(reasons)


def test_a_pipelines_stages_come_with_their_arguments(recorded):
    pipeline = recorded("inside").ranks[0].latest(Pipeline)
    stages = [(stage.kind, stage.count) for stage in pipeline.stages[:3]]
    assert (pipeline.loop, stages) == ("fit", [("Repeat", -1), ("Take", 9), ("Cache", None)])


def test_each_op_leads_to_its_part_its_layer_and_its_line(recorded):
    found = origins(recorded("inside"))
    assert {origin.part for origin in found.values()} == {"forward", "backward", "optimizer", "metrics"}
    [lookup] = [origin for op, origin in found.items() if "items" in op and "Gather" in op and origin.part == "forward"]
    assert (lookup.layer.kind, lookup.where.line, lookup.table) == ("Embedding", marked("table"), None)
    looped = {(origin.part, origin.through, origin.loop.line) for origin in found.values() if origin.loop}
    assert looped == {("metrics", "map_fn", marked("metric"))}
    assert {origin.part for origin in found.values() if origin.table == 160_000} == {"forward", "backward", "optimizer"}
    assert not any(origin.table for op, origin in found.items() if "Gather" in op or "Scatter" in op)


def test_a_gradient_that_updates_nothing_is_told_from_one_that_does(recorded):
    backward = {op.rpartition(":")[2]: each.unapplied for op, each in origins(recorded("logged_gradient")).items()}
    assert (backward["Cos"], backward["TanhGrad"]) == (True, False)


def test_an_unrolled_loop_is_found_with_its_line(recorded):
    [loop] = unrolled_in(recorded("logged_gradient").ranks[0].latest(Graph))
    assert (loop.frames[0].line, loop.repeats) == (marked("unrolled"), 20)


@pytest.mark.parametrize(("name", "cause"), [("sweep", "new_model"), ("folds", "rebuilt_model")])
def test_models_in_turn_are_kept_apart(recorded, name, cause):
    assert [(fit.steps, fit.epochs) for fit in analyze(recorded(name)).fits] == [(10, 1)] * 3
    assert [note.cause for note in recorded(name).ranks[0].notes(Retrace)] == [cause] * 2


def test_a_model_that_is_compiled_again_is_not_a_new_one(recorded):
    causes = [note.cause for note in recorded("compiled_in_turns").ranks[0].notes(Retrace)]
    assert causes == ["new_model", "new_function", "new_function"]


def test_a_graph_that_grows_is_followed_to_the_line(recorded):
    sizes = recorded("growing").ranks[0].notes(GraphSize)
    assert [size.runs for size in sizes] == [0, 1, 2, 4, 8, 16] and sizes[-1].line == marked("grows")


def test_each_new_session_prepares_each_of_its_runs_again(recorded):
    assert [note.cause for note in recorded("sessions").ranks[0].notes(Retrace)] == ["new_session"] * 8


def test_a_one_hot_tensor_is_followed_through_a_reshape(recorded):
    products = [each for op, each in origins(recorded("one_hot_and_inner_xla")).items() if op.endswith(":MatMul")]
    assert {(each.part, each.one_hot) for each in products} == {("forward", True), ("backward", True)}


def test_xla_in_a_small_part_is_not_the_steps_setting(recorded):
    assert analyze(recorded("one_hot_and_inner_xla")).settings.jit_compile is False


def test_a_new_function_is_told_from_a_dead_one_at_the_same_address(recorded):
    assert [note.cause for note in recorded("functions_in_turn").ranks[0].notes(Retrace)] == ["new_function"] * 5


def test_padding_is_measured_and_a_broadcast_over_pairs_leads_to_its_line(recorded):
    fit, found = recorded("pairs_of_padded").ranks[0].latest(Fit), origins(recorded("pairs_of_padded"))
    assert (fit.padded_to, fit.longest, fit.mean_length) == (40, 10, 5)
    assert {origin.frames[0].line for origin in found.values() if origin.outer} == {marked("pairs")}
