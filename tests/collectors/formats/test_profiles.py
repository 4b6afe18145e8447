"""Saved stacks and traces."""

import gzip
import marshal
import subprocess
import sys
from pathlib import Path

import pytest
from pytest import approx

from tests import saved, xplanes
from tests.saved import report, said, write


@pytest.mark.parametrize("form", [saved.folded, saved.speedscope, saved.chrometrace, saved.flame_graph])
def test_each_stack_format_gives_the_same_ledger(tmp_path, form):
    result = report(write(tmp_path / "profile", form()))
    assert (result.wall_s, result.host_libraries["numpy"], result.ledger["compute"]) == approx((4, 3, 1))
    where = result.findings[0].where
    assert (where.file, where.line, where.function) == ("train.py", 25, "negatives")
    assert result.what_if["infinite_device"] == approx(4 / 3)


def test_an_eager_ops_own_frame_is_compute_and_the_frames_above_it_are_dispatch(tmp_path):
    above = "train (train.py:3);convolution (tensorflow/python/ops/nn_ops.py:9)"
    stacks = f"{above};conv2d (tensorflow/python/ops/gen_nn_ops.py:7) 300\n{above} 100\n"
    result = report(write(tmp_path / "stacks", stacks))
    assert (result.ledger["compute"], result.ledger["framework"]) == pytest.approx((3, 1))
    assert any("cannot be told from its dispatch" in warning for warning in result.warnings)


FETCHING = "train (train.py:3);iterator_get_next (tensorflow/python/ops/gen_dataset_ops.py:9)"
EXECUTING = "train (train.py:4);quick_execute (tensorflow/python/eager/execute.py:53)"


def test_a_wait_for_a_batch_is_not_called_a_restart_of_the_pipeline(tmp_path):
    [finding] = report(write(tmp_path / "stacks", f"{FETCHING} 300\n{EXECUTING} 100\n")).findings
    assert (finding.id, finding.severity, finding.where.line) == ("input-wait", "problem", 3)
    assert "which stage" in finding.fix


def test_stacks_put_tracing_on_the_calling_line_and_do_not_say_that_it_happens_once(tmp_path):
    tracing = "train (train.py:4);func_graph_from_py_func (tensorflow/python/framework/func_graph.py:9)"
    stacks = f"{tracing};tf__step (__autograph_generated_filew6.py:12) 300\n{EXECUTING} 100\n"
    [finding] = report(write(tmp_path / "stacks", stacks)).findings
    assert (finding.id, finding.where.place, finding.seconds) == ("tracing", "train.py:4", approx(3))
    assert "How often each function is traced is unknown" in finding.evidence


@pytest.mark.parametrize(("waits_in", "severity"), [("quick_execute", "problem"), ("_numpy", "info")])
def test_host_work_may_be_hidden_where_the_thread_waits_for_results(tmp_path, waits_in, severity):
    stacks = f"train (train.py:2) 200\ntrain (train.py:4);{waits_in} (tensorflow/python/framework/ops.py:9) 200\n"
    [finding] = report(write(tmp_path / "stacks", stacks)).findings
    assert (finding.category, finding.severity) == ("host", severity)
    assert ("the device waits" in finding.evidence) == (severity == "problem")


def test_a_dump_says_where_but_not_for_how_long(tmp_path):
    result = report(write(tmp_path / "dump", saved.dump()))
    assert "MainThread was in negatives (train.py:25)" in result.verdict.summary
    assert result.wall_s == 0 and not result.findings


@pytest.mark.parametrize("form", ["raw", "speedscope", "chrometrace", "flamegraph"])
def test_what_py_spy_itself_writes(tmp_path, form):
    source = "import time\ndef spin():\n    while time.process_time() < 1: pass\nspin()\n"
    command = [Path(sys.executable).with_name("py-spy"), "record", "-f", form, "-o", tmp_path / "out", "--"]
    done = subprocess.run([*command, sys.executable, "-S", write(tmp_path / "job.py", source)], capture_output=True)
    if b"Permission" in done.stderr:
        pytest.skip("py-spy may not read processes here")
    where = report(tmp_path / "out").causes[0].where
    assert (where.place, where.function) == ("job.py:3", "spin")


@pytest.mark.parametrize("form", [saved.timeline, saved.run_metadata])
def test_tensorflow_1_counts_each_kernel_once(tmp_path, form):
    result = report(write(tmp_path / "run", form()))
    assert (result.wall_s, result.devices[1].busy_s, result.steps.count) == approx((1000e-6, 900e-6, 1))
    assert [(op.name, op.type, op.self_s) for op in result.ops[:2]] == [
        ("dense/MatMul", "MatMul", approx(700e-6)),
        ("dense/Relu", "Relu", approx(200e-6)),
    ]


def test_a_jax_trace_gives_its_ops_and_devices(tmp_path):
    job = xplanes.Job(gpus=1)
    for start in range(0, 5000, 1000):
        job.host.event("python", "PjitFunction(update)", start, 50)
        for name, offset, length in (("gemm_fusion_dot.3", 100, 600), ("loop_add_fusion", 700, 100)):
            stats = {"hlo_op": name, "hlo_module": "jit_update", "kernel_details": "regs:32"}
            job.gpus[0].event("Stream #13(Compute)", name, start + offset, length, **stats)
    result = report(job.save(tmp_path / "host.xplane.pb"))
    assert result.devices[1].busy_s == approx(3500e-6)
    assert [op.name for op in result.ops] == ["gemm_fusion_dot.3", "loop_add_fusion"]
    assert result.ops[0].self_s / result.ops[1].self_s == approx(6)


def test_a_gzipped_xplane_under_any_name(tmp_path):
    sample = xplanes.SAMPLES / "keras_mlp.xplane.pb"
    assert report(write(tmp_path / "notes.txt", gzip.compress(sample.read_bytes()))).ledger == report(sample).ledger


def test_a_log_gives_the_speed_and_a_trace_the_ledger(tmp_path):
    xplanes.gpu_job(kernel_us=10_000).save(tmp_path / "host.xplane.pb")
    write(tmp_path / "train.log", saved.keras2_log([100, 100]))
    result = report(tmp_path)
    assert (result.steps.count, result.verdict.category) == (400, "compute")


def test_a_log_of_another_day_is_not_mixed_with_a_trace(tmp_path):
    log = write(tmp_path / "train.log", "2024-03-14 11:59:00 start\n" + saved.estimator_log([1, 1], absl=True))
    result = report(xplanes.SAMPLES / "keras_mlp.xplane.pb", log)
    assert result.steps.source != "log" and said(result, "Left out, as another run")


@pytest.mark.parametrize("content", [saved.cprofile_dump(), saved.CPROFILE_TABLE])
def test_cprofile_gives_each_functions_own_time(tmp_path, content):
    result = report(write(tmp_path / "profile", content))
    assert (result.wall_s, result.ledger["host"], result.ledger["compute"]) == approx((4, 3, 1))
    assert (result.findings[0].where.place, result.findings[0].where.function) == ("train.py:25", "negatives")


def test_a_wrapper_that_every_call_passes_through_does_not_mix_its_callers_up(tmp_path):
    """`learn` spends its 6 s tracing, and `act` its 4 s in ops. Both get there through Keras's error handler."""
    main, learn, act = ("train.py", 1, "<module>"), ("train.py", 5, "learn"), ("train.py", 9, "act")
    wrapper = ("/lib/site-packages/keras/src/utils/traceback_utils.py", 110, "error_handler")
    trace = ("/lib/site-packages/tensorflow/python/framework/func_graph.py", 921, "func_graph_from_py_func")
    execute = ("~", 0, "<built-in method _pywrap_tfe.TFE_Py_Execute>")
    stats = {
        main: (1, 1, 0.0, 10.0, {}),
        learn: (2, 2, 0.0, 6.0, {main: (2, 2, 0.0, 6.0)}),
        act: (400, 400, 0.0, 4.0, {main: (400, 400, 0.0, 4.0)}),
        wrapper: (402, 402, 0.0, 10.0, {learn: (2, 2, 0.0, 6.0), act: (400, 400, 0.0, 4.0)}),
        trace: (2, 2, 6.0, 6.0, {wrapper: (2, 2, 6.0, 6.0)}),
        execute: (400, 400, 4.0, 4.0, {wrapper: (400, 400, 4.0, 4.0)}),
    }
    causes = report(write(tmp_path / "dump", marshal.dumps(stats))).causes
    seconds = {(each.category, each.where.function): each.seconds for each in causes if each.seconds > 0.2}
    assert seconds == approx({("compile", "learn"): 6, ("compute", "act"): 4}, abs=0.2)


def test_what_cprofile_itself_writes(tmp_path):
    job = write(tmp_path / "job.py", "def spin():\n    for _ in range(3_000_000): pass\nspin()\n")
    command = [sys.executable, "-S", "-m", "cProfile"]
    subprocess.run([*command, "-o", tmp_path / "dump", job], check=True)
    write(tmp_path / "table", subprocess.run([*command, job], capture_output=True).stdout)
    assert [report(tmp_path / name).causes[0].where.function for name in ("dump", "table")] == ["spin", "spin"]


@pytest.mark.parametrize(("option", "wall_s"), [("--rate 10", 40), ("-r 1000", 0.4), ("", 4)])
def test_a_flame_graph_goes_by_the_rate_in_its_title(tmp_path, option, wall_s):
    title = f'<svg><text id="title">py-spy record {option} -o a.svg -- python train.py --rate 5</text>'
    assert report(write(tmp_path / "a.svg", saved.flame_graph().replace("<svg>", title))).wall_s == approx(wall_s)


def test_threads_are_not_summed(tmp_path):
    other = "_bootstrap (threading.py:973);run (threading.py:953);fetch (train.py:70) 400\n"
    assert report(write(tmp_path / "stacks", saved.folded() + other)).wall_s == approx(4)


def test_a_debuggers_frames_are_not_the_users(tmp_path):
    stacks = "<module> (train.py:40);load (train.py:9);trace_dispatch (_pydevd_bundle/pydevd_frame.py:700) 300\n"
    assert report(write(tmp_path / "stacks", stacks)).causes[0].where.place == "train.py:9"


def test_a_semicolon_in_a_frames_title_does_not_split_it(tmp_path):
    result = report(write(tmp_path / "a.svg", saved.flame_graph().replace("train.py", "a;b.py")))
    assert result.findings[0].where.place == "a;b.py:25"
