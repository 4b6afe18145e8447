"""For each rule that needs a GPU or a certain machine: a written-down job that raises it, and a twin that does not."""

import ast
from dataclasses import replace

import numpy as np

from tests.written import FILE, FIT, KERAS_3, S, blame, source, workload
from tfscope.analyzers.timeline import DROP
from tfscope.analyzers.workload import Origin, Readings
from tfscope.recording.health_notes import Census, Kept
from tfscope.recording.model_notes import BuiltLayer, Choice, Fit
from tfscope.recording.notes import CallPlace, DatasetStage, Gpu, Pipeline, Process, Retrace, Runtime
from tfscope.report.machine import Device, Idle, Kernel, Op, Stage, Transfer

COMPUTE = blame("compute")
WRITTEN = {}


def written(id):
    return lambda pair: WRITTEN.setdefault(id, pair)


def with_counters(work, device=-1, **counters):
    """Each counter's readings are spread evenly over the job's 10 s. Its name has `__` for the dot."""
    readings = {
        (name.replace("__", "."), device): Readings(
            np.linspace(0, 10 * S, len(values)).astype("int64"), np.array(values)
        )
        for name, values in counters.items()
    }
    return replace(work, counters=work.counters | readings)


def placed_in(work, text):
    """Move the job's calls to where this source has them, as the probe would have noted them."""
    calls = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call)]
    places = {
        ast.unparse(call.func).rpartition(".")[2]: CallPlace(FILE, call.lineno, (call.end_lineno, call.end_col_offset))
        for call in calls
    }
    chosen = {"compile": "compile", "policy": "set_global_policy"}
    choices = tuple(Choice(name, "", places[call]) for name, call in chosen.items() if call in places)
    line = places["fit"].line

    def moved(each):
        return blame(each.category, line, "<module>", op=each.where.op) if each.where.line == FIT.line else each

    return replace(
        work,
        sites={0: replace(FIT, line=line)},
        by_phase={"train": {moved(each): seconds for each, seconds in work.by_phase["train"].items()}},
        # `steps_per_execution` would come before some of the rules.
        trainings=[replace(work.trainings[0], choices=choices, dtype_policy="float32", steps_per_execution=2)],
        pipelines=[Pipeline(0, (DatasetStage("Batch", **vars(places["batch"])),), "fit") for _ in work.pipelines],
    )


def on_cpu(cpu_s=10, **environment):
    return workload({COMPUTE: 10}, cpu_s=cpu_s, process=Process(mode="run", cores=4, environment=environment))


def on_gpu(seconds=None, fit=KERAS_3, ops=(), **device):
    fields = {"in_use": True, "kernels": [kernel(1e-3)], "ledger": {"compute": 10.0}} | device
    gpu = Device(name="GPU:0", kind="gpu", busy_s=None, busy_share=None, **fields)
    return workload(seconds or {COMPUTE: 10}, fit=fit, devices=[gpu], ops=list(ops), runtime=Runtime(gpus=1))


def kernel(mean_s):
    return Kernel("k", "op", round(5 / mean_s), 5.0, mean_s, mean_s, None)


def launch_bound(mean_s, **settings):
    seconds = {COMPUTE: 5, blame("framework"): 5}
    work = on_gpu(
        seconds, replace(KERAS_3, **settings), kernels=[kernel(mean_s)], idle=[Idle("launch", 1000, 5.0, 0.01)]
    )
    return replace(work, sites={})


@written("all-cores")
def _():
    return on_cpu(TF_NUM_INTRAOP_THREADS="1"), on_cpu()


@written("onednn-on")
def _():
    return on_cpu(TF_ENABLE_ONEDNN_OPTS="0"), on_cpu(TF_ENABLE_ONEDNN_OPTS="1")


@written("raise-cpu-limit")
def _():
    return [with_counters(on_cpu(), cpu__throttled_s=[0, stopped_s]) for stopped_s in (5.0, 0.1)]


@written("fewer-threads")
def _():
    return [with_counters(on_cpu(cpu_s=39), cpu__runqueue_wait_s=[0, waited_s]) for waited_s in (400.0, 4.0)]


@written("quieter-machine")
def _():
    waiting = with_counters(on_cpu(), cpu__runqueue_wait_s=[0, 8.0])
    return with_counters(waiting, cpu__machine_busy_s=[0, 39.0]), waiting


@written("less-memory")
def _():
    faulting = with_counters(on_cpu(), memory__major_faults=[0, 20_000.0])
    return with_counters(faulting, memory__swap_bytes=[0, 1e9]), faulting


@written("prepare-once")
def _():
    whitening = blame("host", 3, "whiten", library="numpy")
    return [workload({COMPUTE: 10}, phases={"startup": {whitening: seconds}}) for seconds in (60, 1)]


@written("defer-imports")
def _():
    importing = blame("host", 1, "<module>", library="import")
    return [workload({COMPUTE: 10}, phases={"startup": {importing: seconds}}) for seconds in (60, 5)]


@written("plot-less-often")
def _():
    lines = source("def plot(figure):\n    figure.savefig('loss.png')\n")
    drawing = blame("host", 2, "plot", library="matplotlib")
    return [workload({COMPUTE: 2, drawing: seconds}, lines=lines) for seconds in (8, 0.01)]


@written("quiet-progress")
def _():
    seconds = {COMPUTE: 6, blame("io", 50, "<module>"): 4}
    return [workload(seconds, fit=replace(KERAS_3, progress_bar=on)) for on in (True, False)]


@written("no-autotune")
def _():
    seconds = {COMPUTE: 5, blame("input", 50, "<module>", op=DROP): 5}
    stages = (DatasetStage("Batch", file=FILE, line=20),)
    return [workload(seconds, pipelines=[Pipeline(0, stages, "fit", autotune=on)]) for on in (True, False)]


@written("precompute-input")
def _():
    stages = [[Stage("Map", None, self_s, True, "Map", "Map")] for self_s in (15.0, 0.5)]
    return [workload({COMPUTE: 10}, cpu_s=39, stages=each) for each in stages]


@written("use-gpu")
def _():
    return workload({COMPUTE: 10}, gpus=[Gpu(0, "T4")]), replace(on_gpu(), gpus=[Gpu(0, "T4")])


@written("use-all-gpus")
def _():
    first = with_counters(replace(on_gpu(), gpus=[Gpu(0), Gpu(1)]), 0, gpu__utilisation=[0.9, 0.9])
    return [with_counters(first, 1, gpu__utilisation=[use, use]) for use in (0.0, 0.9)]


@written("op-to-gpu")
def _():
    tile = Op(name="tile", type="Tile", device="CPU:0", category="compute", self_s=4.0, count=1000)
    return on_gpu(ops=[tile], idle=[Idle("cpu_ops", 1000, 4.0, 0.01)]), on_gpu()


@written("jit-on")
def _():
    return launch_bound(1e-5), launch_bound(1e-5, jit_compile=True)


def with_layer(work, **layer):
    op = blame("compute", op="net/first/MatMul:MatMul")
    seconds = {op if each.category == "compute" else each: value for each, value in work.by_phase["train"].items()}
    origins = {op.where.op: Origin("forward", layer=BuiltLayer("first", file=FILE, line=7, **layer))}
    return replace(work, by_phase=workload(seconds).by_phase, origins=origins)


@written("layer-out-of-model")
def _():
    return [with_layer(launch_bound(1e-5), kind=kind, lacks_xla=True) for kind in ("RandomRotation", "LSTM")]


@written("use-cudnn")
def _():
    return [with_layer(on_gpu(), kind="LSTM", off_cudnn=each) for each in ("recurrent_dropout=0.2", None)]


@written("gpu-threads")
def _():
    busy = [Stage("ParallelMapV2", None, 30.0, False, path="ParallelMapV2", traced_s=10.0)]
    work = replace(launch_bound(1e-5, jit_compile=True), stages=busy, traced_s=10.0)
    return work, replace(work, process=replace(work.process, environment={"TF_GPU_THREAD_MODE": "gpu_private"}))


@written("larger-kernels")
def _():
    return launch_bound(1e-5, jit_compile=True), on_gpu()


@written("smaller-copies")
def _():
    copies = [Transfer(kind="H2D", count=1000, bytes=10**9, seconds=4.0, overlapped_s=0.0)]
    pipelines = [Pipeline(0, (DatasetStage("Batch", file=FILE, line=20),), "fit")]
    works = [on_gpu({COMPUTE: 6, blame("transfer"): seconds}, transfers=copies) for seconds in (4, 0.1)]
    return [replace(work, pipelines=pipelines) for work in works]


@written("mixed-precision")
def _():
    return [on_gpu(tensor_core_eligible_s=4.0, tensor_core_s=used_s) for used_s in (0.0, 4.0)]


def throttled(reasons):
    clock_mhz = [1500.0, *[1000.0 if reasons else 1500.0] * 9]
    return with_counters(
        on_gpu(), 0, gpu__throttle_reasons=[reasons] * 10, gpu__utilisation=[1.0] * 10, gpu__sm_clock_mhz=clock_mhz
    )


@written("cool-gpu")
def _():
    return throttled(0x20), throttled(0)


@written("raise-power-limit")
def _():
    return throttled(0x04), throttled(0)


MB, SECONDS = 10**6, np.arange(200)


def growing(counters=(), **fields):
    """A job that grows by 5 MB a second for 200 s, and its twin whose memory is level."""
    work = workload({COMPUTE: 200}, process=Process(mode="run", memory_bytes=4000 * MB), **fields)
    pair = []
    for rate in (5.0, 0.0):
        used = (1000 + rate * SECONDS) * MB
        series = {"memory.used_bytes": used, "memory.rss_bytes": used, **dict(counters)}
        pair.append(replace(work, counters={(name, -1): Readings(SECONDS * S, each) for name, each in series.items()}))
    return pair


def censuses(**counts):
    return [Census(t * S, **{name: count(t) for name, count in counts.items()}) for t in (20, 100, 180)]


def keeping(item_bytes=5 * MB, **fields):
    return growing(censuses=censuses(kept=lambda t: (Kept("seen", t, t * item_bytes, file=FILE, line=9, **fields),)))


CACHE = DatasetStage("Cache", file=FILE, line=4, cardinality=50_000, element_bytes=MB)
WRITTEN |= {
    "keep-less": keeping,
    "smaller-buffer": lambda: keeping(most_items=10_000),
    "close-figures": lambda: keeping(kind="figures"),
    "new-tape": lambda: keeping(item_bytes=0, kind="tape", opaque=True),
    "restart-workers": lambda: growing({"memory.workers_bytes": 5.0 * SECONDS * MB}),
    "release-models": lambda: growing(trainings=[Fit(n * 20 * S, n, file=FILE, line=7) for n in range(9)]),
    "smaller-cache": lambda: growing(pipelines=[Pipeline(0, (CACHE,))]),
    "fewer-graphs": lambda: growing(retraces=[Retrace(n * S, FIT.id) for n in range(200)]),
    "tune-malloc": lambda: growing(censuses=censuses(freed_bytes=lambda t: 5 * t * MB, allocated_bytes=lambda t: MB)),
}
