"""Advice on settings and on what is inside the step."""

from dataclasses import replace

import numpy as np
import pytest

from tests.written import FILE, FIT, KERAS_2, KERAS_3, S, blame, findings, offered, source, workload
from tfscope.analyzers.graph.origins import origins_of
from tfscope.analyzers.job.verdict import verdict_of
from tfscope.analyzers.ledger.extrapolation import Observed
from tfscope.analyzers.simulator.savings import LIKELY
from tfscope.analyzers.workload import Origin, StepRows, Unrolled
from tfscope.analyzers.workload.fits import fits_of, step_parts
from tfscope.analyzers.workload.passes import steps_to_read
from tfscope.analyzers.workload.roofline import arithmetic_of
from tfscope.analyzers.workload.speed import throughput
from tfscope.recording.model_notes import BuiltLayer, CpuPeak, Fit, GraphSize
from tfscope.recording.notes import DatasetStage, Graph, GraphNode, Pipeline, Process, Retrace, Runtime, Site
from tfscope.report.findings import Where
from tfscope.report.machine import Op

CONV, OTHER = blame("compute", op="net/conv/Conv2D:Conv2D"), blame("compute", op="other:Mul")
DISPATCH = blame("framework", 50, "<module>")


def with_origin(other_s=8, fit=KERAS_3, **origin):
    return workload({CONV: 10 - other_s, OTHER: other_s}, fit=fit, origins={OTHER.where.op: Origin(**origin)})


def test_finding_no_cause_in_a_compute_bound_job_is_not_finding_no_fault():
    layer = BuiltLayer("conv", "Conv2D", FILE, 7, "build")
    [only] = findings(workload({CONV: 10}, origins={CONV.where.op: Origin("forward", layer=layer)}))
    assert (only.severity, only.remedy, only.saving_s, only.where.line) == ("info", None, None, 7)
    assert only.fix.startswith("No cause was found")


@pytest.mark.parametrize(("op", "gpus", "severity"), [(CONV, 0, "problem"), (OTHER, 0, "info"), (CONV, 1, None)])
def test_xla_is_doubted_only_on_a_cpu(op, gpus, severity):
    found = offered(workload({op: 10}, fit=replace(KERAS_3, jit_compile=True), runtime=Runtime(gpus=gpus)))
    assert {id: each.severity for id, each in found.items()} == ({"jit-off": severity} if severity else {})


@pytest.mark.parametrize(
    ("policy", "flags", "remedies"),
    [
        ("mixed_float16", ("avx512_bf16",), ["full-precision"]),
        ("mixed_bfloat16", ("avx2",), ["full-precision"]),
        ("mixed_bfloat16", ("avx512_bf16",), []),
        ("mixed_float16", None, []),
        ("float64", (), ["single-precision"]),
    ],
)
def test_a_dtype_is_judged_by_the_cpus_flags(policy, flags, remedies):
    work = workload({CONV: 10}, fit=replace(KERAS_3, dtype_policy=policy), process=Process(cpu_flags=flags))
    assert list(offered(work)) == remedies


def test_a_metric_is_named_with_its_line_and_the_headline_agrees():
    work = with_origin(part="metrics", frames=(Where(FILE, 9, "update_state"),))
    [first] = found = findings(work)
    assert (first.id, first.where.line, first.saving_s.estimate) == ("metric-dominates", 9, pytest.approx(8))
    assert (
        verdict_of(work.ledger, found).summary
        == "Compute-bound: 80% of the time is a metric, in update_state (train.py:9)"
    )
    assert step_parts(work) == {"forward": 0, "backward": 0, "optimizer": 0, "metrics": 8, "other": 2}


def test_a_line_in_an_installed_package_comes_with_the_users_own():
    frames = (Where("/env/site-packages/ranking/top_k.py", 9, "update_state"), Where(FILE, 31, "compute_loss"))
    [first] = findings(with_origin(part="metrics", frames=frames))
    assert (first.where.place, first.caller) == ("ranking/top_k.py:9", frames[1])


@pytest.mark.parametrize(
    ("op", "part", "words"),
    [
        ("l2:Square", "forward", "activity_regularizer"),
        ("embedding:GatherV2", "forward", "Adam updates every row"),
        ("adam:Square", "optimizer", "Adam updates every row"),
    ],
)
def test_dense_work_on_a_table_is_traced_to_the_penalty_or_the_optimizer(op, part, words):
    origins, fit = {op: Origin(part, table=10**7)}, replace(KERAS_3, optimizer="Adam")
    [first] = findings(workload({CONV: 2, blame("compute", op=op): 8}, fit=fit, origins=origins))
    assert first.id == "dense-table-update" and words in first.evidence + first.fix


def test_a_table_that_is_also_the_output_layer_needs_every_row():
    origins = {"logits:MatMul": Origin("forward", table=10**7)}
    assert not offered(workload({blame("compute", op="logits:MatMul"): 10}, origins=origins))


@pytest.mark.parametrize(("through", "remedies"), [("map_fn", ["vectorise-graph"]), ("rnn", []), (None, [])])
def test_only_a_loop_over_examples_is_to_be_vectorised(through, remedies):
    assert list(offered(with_origin(loop=Where(FILE, 9), through=through))) == remedies


@pytest.mark.parametrize("unapplied", [True, False])
def test_a_second_gradient_is_one_that_updates_nothing(unapplied):
    work = replace(with_origin(3, part="backward", unapplied=unapplied), sites={0: replace(FIT, backward_passes=2)})
    assert [each.saving_s.estimate for each in offered(work).values()] == [pytest.approx(3)] * unapplied


@pytest.mark.parametrize(
    ("fit", "remedy"),
    [
        (KERAS_3, "steps-per-execution"),
        (replace(KERAS_2, strategy="MirroredStrategy"), "steps-per-execution"),
        (replace(KERAS_3, strategy="MirroredStrategy"), "larger-batches"),
        (replace(KERAS_3, batch_callbacks=("Logger",)), "larger-batches"),
        (replace(KERAS_3, steps_per_execution=8), "larger-batches"),
    ],
)
def test_steps_per_execution_is_advised_only_where_it_works(fit, remedy):
    found = offered(workload({CONV: 0.4, DISPATCH: 1.6}, fit=fit))
    assert list(found) == [remedy]
    assert found[remedy].saving_s.estimate == pytest.approx(1.6 * 31 / 32) or remedy == "larger-batches"


@pytest.mark.parametrize(
    ("cause", "remedies"), [("new_model", []), ("rebuilt_model", ["reuse-model"]), ("new_function", ["function-once"])]
)
def test_a_sweep_is_no_fault_but_the_same_model_again_is(cause, remedies):
    tracing = blame("compile", 50, "<module>")
    counts = {"compiling_calls": {0: 6}, "tracing_calls": {0: 6}, "retraces": [Retrace(0, 0, cause=cause)] * 5}
    found = offered(workload({CONV: 5, tracing: 5}, phases={"warmup": {tracing: 1}}, **counts))
    assert list(found) == remedies and all(each.saving_s.estimate == pytest.approx(5) for each in found.values())


def test_a_second_trace_for_a_short_last_batch_is_named():
    retrace = Retrace(0, 0, "", "shape", "images", "(8, 96)", "(4, 96)")
    counts = {"compiling_calls": {0: 2}, "tracing_calls": {0: 2}, "retraces": [retrace]}
    found = findings(workload({CONV: 4, blame("compile", 50, "<module>"): 6}, **counts))[0]
    assert "traced again, because the shape of `images` changes, as from (8, 96) to (4, 96)" in found.evidence


def test_a_graph_that_grows_is_not_taken_for_xla():
    sizes = [GraphSize(0, 100, 0), GraphSize(S, 612, 256, FILE, 9, "decay")]
    [first] = findings(workload({CONV: 1, blame("compile", 9, "decay"): 9}, graph_sizes=sizes))
    assert (first.id, first.where.function) == ("graph-grows", "decay") and "XLA" not in first.evidence + first.fix


def test_a_run_that_is_mostly_its_first_step_says_so():
    lines = source("def step(x):\n    for t in range(500):\n        x = x @ x\n")
    unrolled = [Unrolled((Where(FILE, 3, "step"),), 500, 0.95, 9000)]
    work = workload({CONV: 1}, phases={"warmup": {blame("compile", 50, "step"): 9}}, lines=lines, unrolled=unrolled)
    first = findings(work)[0]
    assert (first.remedy.id, first.where.line, first.share, first.saving_s.high) == ("graph-loop", 2, 0.9, 9)
    assert verdict_of(work.ledger, findings(work)).category == "compile"


@pytest.mark.parametrize(("steps", "saved_s"), [(320, 8 * 31 / 32), (10, None)])
def test_validation_that_laps_its_data_is_cut_to_one_lap(steps, saved_s):
    work = workload({CONV: 2}, phases={"eval": {OTHER: 8}}, evaluation_passes=10)
    rows = StepRows.concat([work.steps, StepRows.of(start_ns=[2 * S], until_ns=10 * S, kind=1, count=10 * steps)])
    data = (DatasetStage("Batch", size=32), DatasetStage("Repeat", 0), DatasetStage("TensorSlice", 1, cardinality=320))
    sites = {0: FIT, 1: Site(1, "model", "test", FILE, 50, api="fit")}
    found = offered(replace(work, steps=rows, sites=sites, pipelines=[Pipeline(0, data, "evaluate")]))
    assert [(each.fix[:25], each.saving_s.estimate) for each in found.values()] == (
        [("Pass validation_steps=10:", pytest.approx(saved_s))] if saved_s else []
    )


def test_each_model_has_its_own_steps_and_a_gans_two_are_one():
    work = workload({CONV: 10}, trainings=[Fit(0, 1, "generator"), Fit(10**7, 2, "critic"), Fit(4 * S, 3, "next")])
    summary = [(each.name, each.steps, each.epochs, each.median_ms) for each in fits_of(work)]
    assert summary == [("generator", 400, 4, pytest.approx(10)), ("next", 600, 6, pytest.approx(10))]
    assert np.isclose(sum(each.wall_s for each in fits_of(work)), 10)


@pytest.mark.parametrize(("indices", "steps"), [("Take", None), ("Repeat", 10)])
def test_a_constant_that_is_zipped_to_the_data_is_no_lap(indices, steps):
    constant = DatasetStage("Repeat", 1), DatasetStage("Tensor", 2, cardinality=1)
    data = DatasetStage(indices, 1), DatasetStage("Range", 4, cardinality=320)
    assert (
        steps_to_read(Pipeline(0, (DatasetStage("Batch", size=32), DatasetStage("Zip", 0), *constant, *data))) == steps
    )


def test_a_sweep_counts_its_models_and_not_their_traces():
    retraces = [Retrace(0, 0, cause="new_model")] * 2 + [Retrace(0, 0, cause="shape")] * 3
    counts = {"compiling_calls": {0: 6}, "tracing_calls": {0: 6}, "retraces": retraces}
    found = findings(workload({CONV: 4, blame("compile", 50, "<module>"): 6}, **counts))
    assert found[0].evidence.startswith("3 different models")


def test_one_session_saves_the_set_up_and_the_saving_of_all_but_the_first():
    sites = {0: Site(0, "train", "Session.run (train)", FILE, 50), 1: Site(1, "io", "Session.run (io)", FILE, 40)}
    retraces = [Retrace(0, site, cause="new_session") for site in sites] * 9
    set_up = blame("compile", 50)
    seconds = {CONV: 2, set_up: 4, blame("compile", 40): 3, blame("io", 40): 1}
    counts = {"sites": sites, "compiling_calls": {0: 10, 1: 10}, "retraces": retraces}
    first = findings(workload(seconds, phases={"warmup": {set_up: 1}}, **counts))[0]
    assert (first.remedy.id, first.where.line, first.saving_s.estimate) == ("session-once", 50, pytest.approx(8))


@pytest.mark.parametrize(("examples", "saved_s"), [(100, [7.5]), (400, [])])
def test_a_sequence_as_long_as_its_examples_is_cut_to_its_batches(examples, saved_s):
    fit = replace(KERAS_3, data="sequence", examples=examples, batch_size=4)
    found = offered(workload({CONV: 10}, fit=fit, batch=4)).values()
    assert [each.saving_s.estimate for each in found if "__len__" in each.fix] == pytest.approx(saved_s)


@pytest.mark.parametrize(("kind", "remedies"), [("Sum", ["product-for-pairs"]), ("Abs", []), ("Exp", [])])
def test_a_broadcast_over_pairs_is_a_product_only_if_it_is_summed(kind, remedies):
    ops = {"sub:Sub": 5, f"then:{kind}": 4}
    origins = dict.fromkeys(ops, Origin("forward", (Where(FILE, 9),), outer=True))
    work = workload({CONV: 1} | {blame("compute", op=op): s for op, s in ops.items()}, origins=origins)
    assert list(offered(work)) == remedies


@pytest.mark.parametrize(
    ("mean", "kind", "at_stake"), [(50, "Embedding", [6]), (150, "Embedding", []), (50, "Dense", [])]
)
def test_the_share_of_compute_that_is_on_padding_is_at_stake(mean, kind, at_stake):
    fit = replace(KERAS_3, padded_to=200, longest=190, mean_length=mean)
    found = offered(with_origin(fit=fit, part="forward", layer=BuiltLayer("first", kind)))
    assert [each.saving_s.estimate / LIKELY for each in found.values()] == at_stake


@pytest.mark.parametrize(("count", "saved_s"), [(10, [9]), (5, [])])
def test_a_repeat_for_each_epoch_on_top_of_fits_epochs_is_dropped(count, saved_s):
    source_stage = DatasetStage("TensorSlice", 1, cardinality=3200 // count)
    data = (DatasetStage("Batch", size=32), DatasetStage("Repeat", 0, count=count), source_stage)
    found = offered(workload({CONV: 10}, pipelines=[Pipeline(0, data, "fit")]))
    assert [each.saving_s.estimate for each in found.values()] == pytest.approx(saved_s)


EAGER_AGENT = {0: Site(0, "train", "gradient", FILE, 57, eager=True), 1: Site(1, "model", "call", FILE, 26, eager=True)}


@pytest.mark.parametrize(("model_calls", "examples_per_s"), [(1000, 3200), (30_000, None)])
def test_a_step_that_calls_the_model_many_times_has_no_known_batch(model_calls, examples_per_s):
    work = workload({CONV: 10}, sites=EAGER_AGENT, calls={0: 1000, 1: model_calls})
    assert throughput(work).examples_per_s == pytest.approx(examples_per_s)


def test_an_eager_op_belongs_to_the_calls_that_it_was_seen_in():
    op = blame("compute", op="eager/MatMul:MatMul")
    observed = Observed(seconds={(0, 0): {op: 3.0}, (1, 0): {op: 1.0}})
    parts = step_parts(
        workload({op: 8}, sites=EAGER_AGENT, observed=observed, origins={op.where.op: Origin("forward")})
    )
    assert (parts["forward"], parts["backward"]) == (2, 6)


def test_a_cpus_rate_of_arithmetic_is_that_of_the_whole_run_and_not_of_the_slowed_traces():
    traced = Op("conv", "Conv2D", "CPU:0", 10, 1.0, category="compute", flops=1e7, bytes=1e3)
    assert arithmetic_of(workload({CONV: 10}, ops=[traced], step_flops=1e6)).flops_per_s == pytest.approx(1e8)


@pytest.mark.parametrize(("calls", "fits"), [(500, 1), (100, 2)])
def test_models_that_take_long_turns_are_one_training(calls, fits):
    trainings = [Fit(0, 1, file=FILE, line=20), Fit(S, 2, file=FILE, line=30)]
    sites = {0: Site(0, "train", "policy", FILE, 20), 1: Site(1, "train", "value", FILE, 30)}
    work = workload({CONV: 10}, trainings=trainings, sites=sites, calls={0: calls, 1: 1000 - calls})
    assert len(fits_of(work)) == fits


def test_a_step_whose_arithmetic_is_mostly_elementwise_has_no_count():
    product = Op("dot", "MatMul", "CPU:0", 10, 0.1, category="compute", flops=1e5, bytes=1e3)
    update = Op("adam/Mul", "Mul", "CPU:0", 10, 1.0, category="compute", bytes=6e7)
    assert arithmetic_of(workload({CONV: 10}, ops=[product, update], step_flops=1e4)) is None


def test_an_op_that_beats_the_measured_peak_raises_it():
    quick = Op("dense", "MatMul", "CPU:0", 10, 1.0, category="compute", flops=4e8, bytes=1e3, bits=32)
    use = arithmetic_of(workload({CONV: 10}, ops=[quick], step_flops=1e6, cpu_peak=CpuPeak(1e8, 1e10)))
    assert (use.peak_flops_per_s, use.share_of_peak) == pytest.approx((4e8, 0.25))


def test_the_scope_that_an_op_opens_inside_a_layer_is_not_the_first_layer_of_that_name():
    layers = [BuiltLayer("dropout", "Dropout", FILE, 7), BuiltLayer("dropout_4", "Dropout", FILE, 9)]
    ops = [Op(f"net/{layer.name}/dropout/Mul", "Mul", "CPU:0", 1, 1.0) for layer in layers]
    graph = Graph("step", tuple(GraphNode(op.name, op.type) for op in ops))
    assert [origin.layer for origin in origins_of(ops, [graph], layers).values()] == layers


@pytest.mark.parametrize(
    ("evaluating_s", "words"), [(0, "Training waits"), (4, "Training and evaluation wait"), (40, "Evaluation waits")]
)
def test_a_wait_for_input_says_which_phases_have_it(evaluating_s, words):
    wait = blame("input", stage="Map")
    found = findings(workload({CONV: 5, wait: 5}, phases={"eval": {wait: evaluating_s}}))
    assert [each.evidence.startswith(words) for each in found if each.category == "input"] == [True]


def test_a_gradient_that_one_step_applies_is_not_unused_because_another_step_has_an_op_of_its_name():
    def step(*applied):
        gradients = [GraphNode(f"gradient_tape/{name}/MatMul", "MatMul") for name in ("critic", "generator")]
        inputs = tuple(f"gradient_tape/{name}/MatMul" for name in applied)
        return Graph("step", (*gradients, GraphNode("Adam/update", "ResourceApplyAdam", inputs)))

    op = Op("gradient_tape/critic/MatMul", "MatMul", "CPU:0", 1, 1.0)
    for graphs, unapplied in (([step("generator")], True), ([step("generator"), step("critic")], False)):
        assert [each.unapplied for each in origins_of([op], graphs, []).values()] == [unapplied]


@pytest.mark.parametrize(("op_s", "title"), [(1e-5, "Dispatch-bound"), (5e-4, "Compute-bound")])
def test_short_steps_of_tiny_xla_ops_are_not_compute_bound(op_s, title):
    op = Op("fusion.1", "fusion", "CPU:0", count=100, self_s=100 * op_s, program="jit_train_step")
    ledger = {DISPATCH: 4, blame("compute", op="fusion.1:fusion"): 6}
    work = workload(ledger, steps=10_000, ops=[op])
    found = findings(work)
    assert verdict_of(work.ledger, found).summary.startswith(title)
    [short] = [each for each in found if each.id == "small-steps"]
    assert (short.saving_s.high > 8.5) == (title == "Dispatch-bound")


def test_two_models_with_a_short_last_batch_each_are_no_fault_and_the_first_trace_is_named_apart():
    retraces = [Retrace(0, 0, cause=cause) for cause in ("shape", "new_model", "shape")]
    counts = {"compiling_calls": {0: 4}, "tracing_calls": {0: 4}, "retraces": retraces}
    tracing = blame("compile", 50, "<module>")
    first = findings(workload({CONV: 4, tracing: 6}, phases={"warmup": {tracing: 2}}, **counts))[0]
    assert first.evidence.startswith("2 different models") and first.remedy is None
    assert first.evidence.endswith("takes 6.0 s (and 2.0 s in warm-up).")


TWO_MODELS = [replace(KERAS_3, time_ns=at * S, model=number, file=FILE, line=50) for number, at in ((1, 0), (2, 5))]
TWO_FITS = [replace(KERAS_3, model=1, data="arrays", file=FILE, line=line) for line in (50, 60)]


@pytest.mark.parametrize("trainings", [TWO_MODELS, TWO_FITS], ids=["another model", "fine-tuning"])
def test_one_traces_arithmetic_is_not_given_for_steps_of_another_kind(trainings):
    traced = Op("conv", "Conv2D", "CPU:0", 10, 1.0, category="compute", flops=1e7, bytes=1e3)
    assert arithmetic_of(workload({CONV: 10}, ops=[traced], step_flops=1e6, trainings=trainings)) is None


def test_a_line_that_makes_a_layer_for_each_model_is_given_them_all():
    first, second = (BuiltLayer(name, "Conv2D", FILE, 7, "build") for name in ("conv", "conv_1"))
    graph = Graph(0, (GraphNode("net/conv/Conv2D", "Conv2D"),))
    ops = [Op(f"net/{name}/Conv2D", "Conv2D", "CPU:0", 1, 1.0) for name in ("conv", "conv_1")]
    seconds = {CONV: 4, blame("compute", op="net/conv_1/Conv2D:Conv2D"): 3, OTHER: 3}
    work = workload(seconds, origins=origins_of(ops, [graph], [first, second]), trainings=TWO_MODELS)
    assert "The models' Conv2D layers at train.py:7 take 70% of the traced time." in findings(work)[0].evidence


def test_the_bound_on_sparse_updates_takes_in_the_rest_of_the_optimizer():
    def bound_s(part):
        origins = {"adam:Square": Origin("optimizer", table=10**7), "other:Mul": Origin(part)}
        seconds = {CONV: 4, blame("compute", op="adam:Square"): 4, blame("compute", op="other:Mul"): 2}
        return offered(workload(seconds, origins=origins))["sparse-updates"].saving_s.high

    assert bound_s("optimizer") > max(bound_s("forward"), 6)
