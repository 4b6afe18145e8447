"""A job that fills the machine: `paced_job.py fit|loop STEP_MS`.

Each line of stdin is a turn: its number of steps, and `hooks`, `profiler` or `bare`. The answer is the turn's seconds,
and the CPU time of the probe's thread.
"""

from __future__ import annotations

import sys
import tempfile
import time
from typing import Any

import keras
import numpy as np
import tensorflow as tf

# Batch size and width that give about that step on two recent cores.
BATCH, WIDTH = {"1": (32, 128), "10": (256, 640)}[sys.argv[2]]
x = np.random.default_rng(0).normal(size=(BATCH, WIDTH)).astype("float32")
model = keras.Sequential([keras.Input((WIDTH,)), *(keras.layers.Dense(WIDTH, "relu") for _ in range(2))])
model.compile("sgd", "mse")
data = tf.data.Dataset.from_tensors((x, x)).repeat()


def probe_cpu_s() -> float:
    threads = sys._tfscope_probe.threads.running if hasattr(sys, "_tfscope_probe") else ()
    return max((time.clock_gettime(time.pthread_getcpuclockid(each)) for each in list(threads)), default=0.0)


def set_hooks(on: bool) -> None:
    """Taken out, the framework's functions have their own code, as if there were no probe."""
    probe = getattr(getattr(sys, "_tfscope_probe", None), "current", None)
    for function, own in probe.patches.made if probe else ():
        hooked = spliced.setdefault(function, function.__code__)
        function.__code__ = hooked if on else own


class Turns(keras.callbacks.Callback):
    left, began, tracing = 0, 0.0, False

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.left -= 1
        if self.left <= 0:
            if self.tracing:  # collecting the events is part of the cost
                tf.profiler.experimental.stop()
            print(time.perf_counter() - self.began, probe_cpu_s(), flush=True)
            steps, mode = sys.stdin.readline().split() or sys.exit()
            set_hooks(mode == "hooks")
            self.left, self.tracing, self.began = int(steps), mode == "profiler", time.perf_counter()
            if self.tracing:
                tf.profiler.experimental.start(scratch.name)


@tf.function
def train(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(x) - y) ** 2)
    model.optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    return loss


spliced: dict[Any, Any] = {}
turns, scratch = Turns(), tempfile.TemporaryDirectory()
if sys.argv[1] == "fit":
    model.fit(data, callbacks=[turns], steps_per_epoch=10**8, shuffle=False, verbose=0)
for step, batch in enumerate(data):
    float(train(*batch))
    turns.on_train_batch_end(step)
