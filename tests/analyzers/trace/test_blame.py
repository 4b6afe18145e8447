"""The ledger's rule, on made-up traces with known answers and on recorded ones with one plain cause."""

import pytest

from tests import xplanes
from tfscope.analyzers.timeline import Blame, ledger_of
from tfscope.analyzers.trace import summarise
from tfscope.collectors.xplane import read_xplane
from tfscope.report.findings import Where


def microseconds(timeline, start_us, end_us):
    ledger = ledger_of(timeline.over(start_us * 1000, end_us * 1000))
    return {category: round(seconds * 1e6, 1) for category, seconds in ledger.items() if seconds}


def test_overlapping_ops_count_once_and_time_outside_tensorflow_is_left_for_the_stacks(summary_of):
    job = xplanes.Job()
    for start in (0, 1000):
        run = job.call(start, 600)
        job.op(run, "a/MatMul:MatMul", start + 100, 300)
        job.op(run, "b/Relu:Relu", start + 300, 200, thread="tf_Compute/2")
    summary = summary_of(job)
    assert microseconds(summary.timeline, 0, 1000) == {"compute": 400, "framework": 200, "unattributed": 400}
    assert microseconds(summary.standalone, 0, 1000) == {"compute": 400, "framework": 200, "host": 400}
    assert not summary.asynchronous
    assert any("tfscope run" in warning for warning in summary.standalone_warnings)


def test_python_that_overlaps_an_asynchronous_device_costs_nothing(summary_of):
    job = xplanes.Job()
    for start in (0, 1000):
        job.op(job.call(start, 100), "a/MatMul:MatMul", start + 100, 850)
    summary = summary_of(job)
    assert microseconds(summary.standalone, 0, 1000) == {"compute": 850, "framework": 100, "host": 50}
    assert summary.asynchronous


@pytest.mark.parametrize(
    ("op", "category"),
    [
        ("save/SaveV2:SaveV2", "io"),
        ("loss/write:WriteScalarSummary", "io"),
        ("IteratorGetNext:IteratorGetNext", "input"),
        ("batch:QueueDequeueManyV2", "input"),
        ("HorovodAllreduce_grad:HorovodAllreduce", "communication"),
        ("metric:EagerPyFunc", "host"),
        ("cluster_0/xla_compile:_XlaCompile", "compile"),
        ("cluster_0/xla_run:_XlaRun", "compute"),
        ("while:While", "framework"),
    ],
)
def test_an_op_is_blamed_by_its_type(summary_of, op, category):
    job = xplanes.Job()
    job.op(job.call(0, 100), op, 0, 100)
    assert microseconds(summary_of(job).timeline, 0, 100) == {category: 100}


def test_an_xla_launch_that_folds_constants_is_compiling_even_where_xla_has_no_events(summary_of):
    job = xplanes.Job()
    for start, duration in ((0, 100), (100, 5000), (5100, 100)):
        job.op(job.call(start, duration), "__inference_step_9:__inference_step_9", start, duration, thread="python")
    job.op(-1, "_send_gradient_tape/Const_0:_Send", 200, 1, thread="python")
    summary = summary_of(job)
    assert microseconds(summary.timeline, 0, 5200) == {"compile": 4900, "compute": 300}
    assert not summary.steps.kind.any()


def test_a_collective_that_gives_up_its_thread_is_communication_until_it_completes(summary_of):
    job = xplanes.Job()
    job.op(job.call(0, 1000), "a/MatMul:MatMul", 0, 300)
    stats = {"name": "Adam/allreduce", "kernel_type": "CollectiveReduceV2"}
    job.host.event("tf_Compute/2", "ExecutorState::ProcessAsync::Start", 200, 5, _p=77, **stats)
    job.host.event("tf_Compute/3", "ExecutorState::ProcessAsync::Done", 900, 5, _c=77, **stats)
    assert microseconds(summary_of(job).timeline, 0, 1000) == {"compute": 300, "communication": 600, "framework": 100}


def test_ops_that_feed_a_queue_from_another_thread_are_not_the_models(summary_of):
    job = xplanes.Job()
    job.host.event("python/main", "SessionRun", 0, 1000, id=1)
    job.op(1, "batch:QueueDequeueManyV2", 0, 800)
    job.op(1, "a/MatMul:MatMul", 800, 200)
    job.host.event("python/runner", "SessionRun", 0, 1200, id=2)
    job.op(2, "DecodeJpeg:DecodeJpeg", 0, 790, thread="tf_Compute/2")
    job.op(2, "enqueue:QueueEnqueueV2", 790, 10, thread="tf_Compute/2")
    assert microseconds(summary_of(job).timeline, 0, 1000) == {"input": 800, "compute": 200}


def test_with_several_gpus_the_ledger_is_the_mean_of_those_in_use(summary_of):
    job = xplanes.Job(gpus=3)
    job.call(0, 1000)
    job.kernel("a/MatMul:MatMul", 1, 100, 800, gpu=0)
    job.kernel("a/MatMul:MatMul", 10, 100, 200, gpu=1)
    job.kernel("sum:NcclAllReduce", 20, 200, 700, name="ncclAllReduceRingLLKernel", gpu=1, stream=14)
    summary = summary_of(job)
    assert microseconds(summary.timeline, 0, 1000) == {"compute": 500, "communication": 300, "framework": 200}
    assert [gpu.in_use for gpu in summary.devices[1:]] == [True, True, False]
    assert [gpu.ledger["compute"] for gpu in summary.devices[1:3]] == pytest.approx([800e-6, 200e-6])


@pytest.mark.parametrize(("error", "said"), [("Failed to load libcupti", "libcupti"), (None, "device tracing was off")])
def test_an_untraced_gpu_is_not_called_idle_nor_its_launches_compute(summary_of, error, said):
    job = xplanes.Job(gpus=1)
    job.space.errors.extend([error] if error else [])
    for start in (0, 1000):
        job.op(job.call(start, 600), "a/Conv2D:Conv2D", start + 1, 500)
    job.host.event("tf_Compute/1", "MemoryAllocation", 5, 0, allocator_name="GPU_0_bfc", peak_bytes_in_use=4096)
    summary = summary_of(job)
    assert microseconds(summary.standalone, 0, 1000) == {"unattributed": 1000}
    assert [device.busy_s for device in summary.devices] == [None, None]
    assert said in summary.warnings[0]


@pytest.mark.parametrize(
    ("sample", "blame"),
    [
        ("python_between_steps", Blame("host")),
        ("eager", Blame("host")),
        ("shuffled_jpegs", Blame("input", Where(stage="ParallelMapV2", op="DecodeJpeg"))),
        ("retrace", Blame("compile", Where(function="train_step"))),
        ("xla", Blame("compile", Where(function="train_step"))),
    ],
)
def test_a_recorded_trace_is_blamed_on_its_planted_cause(sample, blame):
    summary = summarise(read_xplane(xplanes.SAMPLES / f"{sample}.xplane.pb"))
    seconds = summary.standalone.over(*summary.span)
    assert max(seconds, key=seconds.get) == blame
    assert ledger_of(seconds)["unattributed"] == 0
    assert len(summary.steps) == 6
