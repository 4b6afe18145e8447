import pytest

from tests import xplanes
from tfscope.recording.tables import StepKind


def calls(names, pause_after=None):
    """One call every 100 µs, with a longer pause where the loop comes round."""
    job, now, starts = xplanes.Job(), 0, []
    for name in names:
        op = "a/MatMul:MatMul" if name == "forward" else "gradient_tape/a/MatMul:MatMul"
        job.op(job.call(now, 1 if name == "reset" else 90, name), op, now, 1)
        starts.append(now * 1000)
        now += 300 if name == pause_after else 100
    return job, starts


def test_calls_that_recur_together_are_one_step_even_if_the_trace_opens_in_the_middle_of_one(summary_of):
    job, starts = calls((["critic"] * 5 + ["generator"]) * 5, pause_after="generator")
    assert (summary_of(job).steps.start_ns.tolist(), summary_of(job).step_source) == (starts[::6], "inferred")
    job, starts = calls(((["critic"] * 2 + ["generator"]) * 5)[1:], pause_after="generator")
    assert summary_of(job).steps.start_ns.tolist() == starts[2::3]


def test_a_brief_helper_function_is_not_a_step(summary_of):
    job, starts = calls(["step", "reset"] * 4 + ["step"])
    assert summary_of(job).steps.start_ns.tolist() == starts[::2]


def test_steps_without_gradients_after_steps_with_them_are_a_pass_of_evaluation(summary_of):
    steps = summary_of(calls(["step"] * 5 + ["forward"] * 3)[0]).steps
    assert steps.kind.tolist() == [StepKind.TRAIN] * 5 + [StepKind.EVAL] * 3
    assert steps.index.tolist() == [0, 1, 2, 3, 4, 0, 1, 2]


def test_eager_steps_are_found_despite_layers_that_repeat_within_them(summary_of):
    job, ops = xplanes.Job(), ["MatMul", "BiasAdd", "Relu"] * 30 + ["Mean", "ReluGrad"] + ["Mul", "Sub"] * 40
    for step in range(4):
        for index, op in enumerate(ops):
            job.host.event("python", f"EagerLocalExecute: {op}", step * 5000 + index * 10, 8)
    assert summary_of(job).steps.start_ns.tolist() == [0, 5_000_000, 10_000_000, 15_000_000]


def test_sessions_that_fetch_different_things_form_one_step(summary_of):
    job = xplanes.Job()
    for run in range(1, 9):
        start = run * 1000 + (run - 1) // 2 * 500
        job.host.event("python", "SessionRun", start, 900, id=run)
        for index in range(20 if run % 2 else 5):
            job.op(run, f"gradients/op_{index}:Mul", start + index * 10, 5)
    assert summary_of(job).steps.start_ns.tolist() == [1_000_000, 3_500_000, 6_000_000, 8_500_000]


@pytest.mark.parametrize("stride", [1, 8])
def test_markers_give_the_steps_and_their_numbers_the_steps_per_execution(summary_of, stride):
    job = xplanes.Job()
    job.host.event("python", "epoch", 0, 4000, step_num=0)
    for index in range(3):
        job.host.event("python", "train", 10 + index * 1000, 500, step_num=40 + index * stride, batch_size=32)
    summary = summary_of(job)
    assert (summary.step_source, summary.span) == ("marker", (10_000, 2_010_000))
    assert (summary.steps.count.tolist(), summary.steps.batch_size.tolist()) == ([stride] * 3, [32] * 3)


def test_a_lone_step_on_a_gpu_lasts_until_its_last_kernel_ends(summary_of):
    job = xplanes.Job(gpus=1)
    job.call(0, 100)
    job.kernel("a/MatMul:MatMul", 10, 20, 5000)
    assert summary_of(job).span == (0, 5_020_000)


def test_a_trace_with_no_events_says_so(summary_of):
    summary = summary_of(xplanes.Job())
    assert (len(summary.steps), summary.step_source, summary.devices) == (0, None, [])
    assert "no events" in summary.standalone_warnings[0]
