"""Files as users save them, written from figures that the test chooses, and their reports."""

import json
import marshal
import struct
from datetime import datetime, timedelta
from itertools import accumulate, product

from tfscope.report.options import Options
from tfscope.storage.reduce import report_on

NOON = datetime(2024, 3, 14, 12)


def report(*paths, **options):
    return report_on(paths, Options(**options))


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def said(result, text):
    return any(text in warning for warning in result.warnings)


def estimator_log(*ranks, batch=None, absl=False, prefix="", interval=100):
    """Each rank is a list of steps/s. `prefix` is formatted with the rank's number."""
    lines = []
    for rank, rates in enumerate(ranks):
        elapsed_s = 0.0
        for at, rate in enumerate([None, *rates]):
            elapsed_s += interval / rate if rate else 0
            messages = [f"global_step/sec: {rate:g}"] if rate else []
            messages += [f"examples/sec: {rate * batch:g}"] if rate and batch else []
            messages += [f"loss = 0.5, step = {at * interval + 1}"]
            stamp = f"I{NOON + timedelta(seconds=elapsed_s):%m%d %H:%M:%S.%f} {139900 + rank} estimator.py:21] "
            for message in messages:
                for head in ["INFO:tensorflow:", stamp][: 1 + absl]:
                    lines.append((elapsed_s, f"{prefix.format(rank)}{head}{message}\n"))
    return "".join(line for _, line in sorted(lines, key=lambda each: each[0]))


def keras2_log(step_ms, steps=200):
    bars = (
        f"Epoch {epoch}/{len(step_ms)}\n\r  1/{steps} [....] - ETA: 9s - loss: 2.0\b\b\b"
        f"\r{steps}/{steps} [======] - {round(steps * ms / 1e3)}s {ms}ms/step - loss: 0.4\n"
        for epoch, ms in enumerate(step_ms, 1)
    )
    return "".join(bars)


def keras3_log(step_ms, steps=200):
    def bar(done, seconds, ms):
        return f"\r\x1b[1m{done}/{steps}\x1b[0m \x1b[32m━━━━━\x1b[0m \x1b[1m{seconds}s\x1b[0m {ms}ms/step - loss: 0.4"

    return "".join(
        f"Epoch {epoch}/{len(step_ms)}\n{bar(7, 9, ms)}{bar(steps, 0, ms)}{bar(steps, round(steps * ms / 1e3), ms)}\n"
        for epoch, ms in enumerate(step_ms, 1)
    )


def tqdm_log(rate, steps=400):
    def clock(seconds):
        return f"{int(seconds) // 60:02}:{int(seconds) % 60:02}"

    bars = (
        f"\r{100 * done // steps:3}%|███  | {done}/{steps} [{clock(done / rate)}<00:09, {rate:5.2f}it/s]"
        for done in range(0, steps + 1, 4)
    )
    return "".join(bars) + "\n"


def cnn_benchmarks_log(rate, batch=64):
    lines = [f"{step}\timages/sec: {rate:.1f} +/- 0.1 (jitter = 0.5)\t7.26\n" for step in (1, *range(10, 101, 10))]
    return f"Batch size:  {batch} global\n{''.join(lines)}total images/sec: {rate:.2f}\n"


def smi_rows(*gpus, start=NOON):
    """Header and rows: time, index, utilisation, memory and power. Each GPU is a list of percentages, one a second."""
    rows = [["timestamp", "index", "utilization.gpu [%]", "memory.used [MiB]", "power.draw [W]"]]
    for second, uses in enumerate(zip(*gpus, strict=True)):
        for index, use in enumerate(uses):
            time = f"{start + timedelta(seconds=second):%Y/%m/%d %H:%M:%S}.{index * 3:03}"
            rows.append([time, str(index), f"{use} %", f"{1000 + use} MiB", "71.25 W"])
    return rows


def table(rows, separator=", "):
    return "".join(separator.join(row) + "\n" for row in rows)


def dmon_log(uses):
    head = "# gpu   pwr gtemp mtemp    sm   mem   enc   dec  mclk  pclk\n# Idx  W  C  C  %  %  %  %  MHz  MHz\n"
    return head + "".join(f"    0    70    50     - {use:5}     7     0     0   877  1530\n" for use in uses)


def smi_tables(uses):
    return "".join(
        f"{NOON + timedelta(seconds=second):%a %b %d %H:%M:%S %Y}\n+------+\n"
        "| NVIDIA-SMI 450.80.02    Driver Version: 450.80.02    CUDA Version: 11.0     |\n"
        "|   0  Tesla T4            Off  | 00000000:00:04.0 Off |                    0 |\n"
        f"| N/A   45C    P0    27W /  70W |   1200MiB / 15109MiB |    {use:3}%      Default |\n+------+\n"
        for second, use in enumerate(uses)
    )


def _field(number, payload):
    return bytes([number << 3 | 2]) + _varint(len(payload)) + payload


def _varint(value):
    return bytes([value & 0x7F | 0x80]) + _varint(value >> 7) if value > 0x7F else bytes([value])


def event_file(tag, points, opened_s=None):
    """From (wall time, step, value). The checksums are left as zeros."""
    events = [b"\x09" + struct.pack("<d", opened_s or points[0][0]) + _field(3, b"brain.Event:2")]
    for wall_s, step, value in points:
        summary = _field(1, _field(1, tag.encode()) + b"\x15" + struct.pack("<f", value))
        events.append(b"\x09" + struct.pack("<d", wall_s) + b"\x10" + _varint(step) + _field(5, summary))
    return b"".join(struct.pack("<QI", len(event), 0) + event + bytes(4) for event in events)


# One Session run: device, op, type, start and length in µs. `stream:all` repeats the numbered stream.
TF1_RUN = [
    ("/job:localhost/replica:0/task:0/device:GPU:0", "dense/MatMul", "MatMul", 1000, 20),
    ("/job:localhost/replica:0/task:0/device:GPU:0", "dense/Relu", "Relu", 1030, 10),
    *(
        (f"/device:GPU:0/stream:{stream}", *kernel)
        for stream in ("14", "all")
        for kernel in (("dense/MatMul", "MatMul", 1020, 700), ("dense/Relu", "Relu", 1800, 200))
    ),
]


def timeline():
    devices = list(dict.fromkeys(node[0] for node in TF1_RUN))
    events = [
        {"name": "process_name", "ph": "M", "pid": pid, "args": {"name": f"{device} Compute"}}
        for pid, device in enumerate(devices)
    ]
    events += [
        {"ph": "X", "cat": "Op", "name": kind, "pid": devices.index(device), "ts": ts, "dur": dur, "args": {"name": op}}
        for device, op, kind, ts, dur in TF1_RUN
    ]
    return json.dumps({"traceEvents": events})


def run_metadata():
    devices = {}
    for device, op, kind, start_us, length_us in TF1_RUN:
        node = _field(1, (f"{op}:{kind}" if "stream" in device else op).encode())
        node += b"\x10" + _varint(start_us) + b"\x28" + _varint(length_us) + _field(8, f"{op} = {kind}(x)".encode())
        devices[device] = devices.get(device, _field(1, device.encode())) + _field(2, node)
    return _field(1, b"".join(_field(1, device) for device in devices.values()))


# Three quarters of the samples are numpy under line 25, and the rest are in a TensorFlow function.
STACKS = {
    (("<module>", "train.py", 40), ("negatives", "train.py", 25), ("unique", "numpy/lib/arraysetops.py", 9)): 300,
    (("<module>", "train.py", 41), ("quick_execute", "tensorflow/python/eager/execute.py", 53)): 100,
}


def _spelled(frame):
    return "{} ({}:{})".format(*frame)


def folded():
    return "".join(f"{';'.join(map(_spelled, stack))} {count}\n" for stack, count in STACKS.items())


def speedscope():
    frames = [frame for stack in STACKS for frame in stack]
    samples = [[frames.index(frame) for frame in stack] for stack, count in STACKS.items() for _ in range(count)]
    profile = {"type": "sampled", "name": "MainThread", "unit": "seconds", "samples": samples}
    return json.dumps(
        {
            "$schema": "https://www.speedscope.app/file-format-schema.json",
            "shared": {"frames": [dict(zip(("name", "file", "line"), frame, strict=True)) for frame in frames]},
            "profiles": [profile | {"weights": [0.01] * len(samples)}],
        }
    )


def chrometrace():
    events, now_us = [], 0
    for stack, count in STACKS.items():
        for phase, frames in (("B", stack), ("E", stack[::-1])):
            events += [
                {"args": {"filename": file, "line": line}, "cat": "py-spy", "name": name, "ph": phase}
                | {"pid": 1, "tid": 1, "ts": now_us}
                for name, file, line in frames
            ]
            now_us += count * 10_000 * (phase == "B")
    return json.dumps(events)


def flame_graph():
    def box(name, count, left, depth):
        title = f"{name.replace('<', '&lt;').replace('>', '&gt;')} ({count} samples, {count / 4:.2f}%)"
        return f'<g><title>{title}</title><rect x="{left / 4}%" y="{depth * 16}" width="{count / 4}%"/></g>'

    boxes, left = [box("all", 400, 0, 0)], 0
    for stack, count in STACKS.items():
        boxes += [box(_spelled(frame), count, left, depth) for depth, frame in enumerate(stack, 1)]
        left += count
    return f'<?xml version="1.0"?><svg>{"".join(boxes)}</svg>'


def dump():
    frames = "".join(f"    {_spelled(frame)}\n" for frame in next(iter(STACKS))[::-1])
    return f'Process 7: python train.py\nPython v3.11.2\n\nThread 7 (active): "MainThread"\n{frames}'


def stamp(seconds):
    return f"{NOON + timedelta(seconds=seconds):%Y-%m-%d %H:%M:%S.%f}"[:-3]


def clocked_log(lengths_s, line="step {} loss {:.3f}", stride=10, start_s=0):
    """A line after each of these lengths of time, and one before the first."""
    times_s = accumulate(lengths_s, initial=start_s)
    return "".join(f"{stamp(s)} INFO {line.format(at * stride, 3 / at)}\n" for at, s in enumerate(times_s, 1))


def notebook(*printed):
    outputs = [[{"output_type": "stream", "name": "stdout", "text": text.splitlines(True)}] for text in printed]
    cells = [{"cell_type": "code", "execution_count": 10 + at, "outputs": each} for at, each in enumerate(outputs, 1)]
    return json.dumps({"cells": cells, "nbformat": 4}, indent=1)


def gpustat(uses):
    return "".join(
        f"node  {NOON + timedelta(seconds=second):%a %b %d %H:%M:%S %Y}  535.54\n"
        f"[0] Tesla T4 | 61'C, {use:3} % |  1200 / 15109 MB | ann(1190M)\n[1] Tesla T4 | 30'C,   0 % | 0 / 15109 MB |\n"
        for second, use in enumerate(uses)
    )


def horovod_timeline(steps=6):
    """Steps of 100 ms. Two gradients take 10 ms each to reduce, and rank 2 of 3 is always ready last."""
    events = []
    for step, pid in product(range(steps), (1, 2)):
        us = step * 100_000 + pid * 20_000
        events += [{"ph": "B", "name": "NEGOTIATE_ALLREDUCE", "ts": us - 900, "pid": pid}]
        events += [{"ph": "X", "name": str(rank), "ts": us - 800 + rank, "pid": pid, "dur": 0} for rank in range(3)]
        events += [{"ph": "E", "ts": us - 1, "pid": pid}, {"ph": "B", "name": "ALLREDUCE", "ts": us, "pid": pid}]
        events += [{"ph": "E", "ts": us + 10_000, "pid": pid}]
    return "[\n" + "".join(f"{json.dumps(event)},\n" for event in events)


def cprofile_dump():
    """The times of STACKS, by function."""
    main, negatives = ("train.py", 1, "<module>"), ("train.py", 25, "negatives")
    stats = {
        main: (1, 1, 0.0, 4.0, {}),
        negatives: (9, 9, 3.0, 3.0, {main: (9, 9, 3.0, 3.0)}),
        ("~", 0, "<built-in method _pywrap_tfe.TFE_Py_Execute>"): (9, 9, 1.0, 1.0, {main: (9, 9, 1.0, 1.0)}),
    }
    return marshal.dumps(stats)


CPROFILE_TABLE = """\
         19 function calls in 4.000 seconds

   ncalls  tottime  percall  cumtime  percall filename:lineno(function)
        9    3.000    0.333    3.000    0.333 train.py:25(negatives)
        9    1.000    0.111    1.000    0.111 {built-in method _pywrap_tfe.TFE_Py_Execute}
"""


def mllog():
    """Epochs of 1,000 steps of 32: 150 s, then 100 s each, with 20 s of evaluation after each."""
    events = [(0, "global_batch_size", 32, 0), (0, "train_samples", 32_000, 0), (0, "run_start", None, 0)]
    for epoch in range(1, 5):
        events += [(30 + 120 * epoch, "eval_start", None, epoch), (50 + 120 * epoch, "eval_stop", None, epoch)]
    records = (
        {"time_ms": 1.7e12 + s * 1000, "key": key, "value": value, "metadata": {"epoch_num": epoch}}
        for s, key, value, epoch in events
    )
    return "".join(f":::MLLOG {json.dumps(record)}\n" for record in records)
