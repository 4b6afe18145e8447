"""Writes the recordings that need a GPU, a saved file or an hour, with the Writer of the release that runs this."""

import tempfile
import zlib
from dataclasses import replace
from pathlib import Path

from tests.gpu_simulator import Schedule, Simulation
from tests.long import S, long_job, written
from tfscope.daemon.retention import Cut
from tfscope.recording.losses import Gap, Trouble
from tfscope.recording.model_notes import CpuPeak
from tfscope.recording.notes import Gpu, Notice, Window
from tfscope.storage import manifest, store
from tfscope.storage.load import load


def write(rank, name):
    manifest.create(Path(name), ["python", "train.py"])
    writer = store.Writer(Path(name), "node1-7")
    writer.raw_notes([(kind, text.decode()) for kind, texts in rank.raw_notes.items() for text in texts])
    for table in (rank.frames, rank.steps, rank.calls, rank.samples, rank.counters):
        writer.append(table)
    writer.close()


def simulated_gpu(scratch):
    rank = Simulation(Schedule(kernels=10, host_us=9000, steps=200), scratch).job.recording().ranks[0]
    [window] = rank.notes(Window)
    trace = Path(window.path).read_bytes()
    relative = "plugins/profile/2026_01_01_00_00_00_000_7/node1.xplane.pb"
    del rank.raw_notes["Window"]
    rank.add(replace(window, path=relative, crc32=zlib.crc32(trace)), Gpu(0, "Simulated"), CpuPeak(1e11, 2e10))
    write(rank, "simulated-gpu")
    path = Path("simulated-gpu", relative)
    path.parent.mkdir(parents=True)
    path.write_bytes(trace)


def killed_recorder():
    rank = long_job(1)
    del rank.raw_notes["Ended"]
    rank.add(Gap(20 * S, 30 * S, "mailbox_full"), Trouble("low_memory"), Notice("Stacks came from inside the job."))
    write(rank, "killed-recorder")


def saved_files(scratch):
    bar = "100/100 [==============================] - 10s 100ms/step - loss: 0.3"
    log = scratch / "train.log"
    log.write_text("".join(f"Epoch {epoch}/5\n{bar}\n" for epoch in range(1, 6)))
    write(load([log]).ranks[0], "from-a-log")
    readings = scratch / "gpu.csv"
    readings.write_text("index, utilization.gpu [%], memory.used [MiB]\n" + "0, 40 %, 1000 MiB\n" * 20)
    write(load([readings]).ranks[0], "from-nvidia-smi")


with tempfile.TemporaryDirectory() as directory:
    simulated_gpu(Path(directory))
    saved_files(Path(directory))
killed_recorder()
Cut(written(long_job(30), Path("thinned-hour")), "detail", 35 * 60 * S).apply()
