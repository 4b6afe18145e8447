"""Writes XPlanes for tests and benchmarks, with TensorFlow's own protobuf classes. Times are microseconds."""

import functools
import importlib.util
import itertools
from pathlib import Path

SAMPLES = Path(__file__).resolve().parents[1] / "samples" / "traces"
V100 = {"compute_cap_major": 7, "compute_cap_minor": 0, "memory_size": 16 << 30}


@functools.cache
def schema():
    """`xplane_pb2`, loaded by path because importing TensorFlow takes seconds."""
    package = Path(importlib.util.find_spec("tensorflow").origin).parent
    path = next(
        path for folder in ("tsl", "core") for path in package.glob(f"{folder}/profiler/protobuf/xplane_pb2.py")
    )
    spec = importlib.util.spec_from_file_location("xplane_pb2", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def parse(path):
    return schema().XSpace.FromString(Path(path).read_bytes())


def stats_of(plane, event):
    found = {}
    for stat in event.stats:
        kind = stat.WhichOneof("value")
        value = getattr(stat, kind) if kind else None
        found[plane.stat_metadata[stat.metadata_id].name] = (
            plane.stat_metadata[value].name if kind == "ref_value" else value
        )
    return found


class Plane:
    def __init__(self, message, inline_text):
        self.message, self._inline_text = message, inline_text
        self._events, self._stats, self._lines = {}, {}, {}

    def event(self, line, name, start_us, duration_us, /, **stats):
        if line not in self._lines:
            self._lines[line] = self.message.lines.add(id=len(self._lines) + 1, name=line)
        event = self._lines[line].events.add(
            metadata_id=self._intern(self._events, self.message.event_metadata, name),
            offset_ps=round(start_us * 1e6),
            duration_ps=round(duration_us * 1e6),
        )
        self.add_stats(event, stats)

    def add_stats(self, owner, stats):
        for name, value in stats.items():
            stat = owner.stats.add(metadata_id=self._intern(self._stats, self.message.stat_metadata, name))
            if not isinstance(value, str):
                stat.int64_value = value
            elif self._inline_text:
                stat.str_value = value
            else:
                stat.ref_value = self._intern(self._stats, self.message.stat_metadata, value)

    @staticmethod
    def _intern(ids, metadata, name):
        if name not in ids:
            ids[name] = key = len(ids) + 1
            metadata[key].id, metadata[key].name = key, name
        return ids[name]


class Job:
    """A trace laid out as TensorFlow lays it out, an event at a time."""

    def __init__(self, gpus=0, inline_text=False):
        self.space, self._inline_text = schema().XSpace(), inline_text
        self.host = self.plane("/host:CPU")
        self.gpus = [self.plane(f"/device:GPU:{index}", **V100) for index in range(gpus)]
        self._ids, self._steps = itertools.count(1), itertools.count()

    def plane(self, name, **stats):
        plane = Plane(self.space.planes.add(id=len(self.space.planes), name=name), self._inline_text)
        plane.add_stats(plane.message, stats)
        return plane

    def marker(self, start, duration, name="train"):
        self.host.event("python", name, start, duration, step_num=next(self._steps), _r=1)

    def call(self, start, duration, name="train_step"):
        """A tf.function call on the training thread. Gives the id of its run."""
        run = -next(self._ids) << 40
        self.host.event("python", name, start, duration, tf_function_call="notTraced-nonXla", tracing_count=1)
        self.host.event("python", f"EagerLocalExecute: __inference_{name}_1", start, duration)
        self.host.event("python", "EagerKernelExecute", start, duration)
        self.host.event("python", "FunctionRun", start, 0.01, id=run, _r=1, _pt=2, _p=run)
        return run

    def op(self, run, name, start, duration, thread="tf_Compute/1"):
        self.host.event(thread, name, start, duration)
        self.host.event(thread, "ExecutorState::Process", start, duration, id=run, iter_num=0, _ct=2, _c=run)

    def kernel(self, op, launch, start, duration, name="volta_sgemm_128x64_nn", gpu=0, stream=13, **stats):
        correlation = next(self._ids)
        stats |= {"context_id": "$$1", "kernel_details": "regs:48 static_shared:0 grid:2,32,1 block:256,1,1"}
        self.host.event("tf_Compute/1", name, launch, 5, correlation_id=correlation, device_id=gpu, context_id="$$1")
        self.host.event("tf_Compute/1", op, launch - 1, 7)
        line = f"Stream #{stream}(Compute)"
        self.gpus[gpu].event(line, name, start, duration, correlation_id=correlation, tf_op=op, **stats)

    def save(self, path):
        path.write_bytes(self.space.SerializeToString())
        return path


def gpu_job(steps=5, kernels=10, kernel_us=100, launch_every_us=20, between_us=0, gpus=1, used=None):
    """Steps that launch kernels at a steady pace and wait for the last, with Python between them."""
    job, now = Job(gpus), 100
    for _ in range(steps):
        free = now
        for index in range(kernels):
            launch = now + index * launch_every_us
            start = max(free, launch + 5)
            for gpu in range(gpus if used is None else used):
                job.kernel(f"gradient_tape/model/dense_{index % 50}/MatMul:MatMul", launch, start, kernel_us, gpu=gpu)
            free = start + kernel_us
        job.marker(now, free - now)
        job.call(now, free - now)
        now = free + between_us
    return job
