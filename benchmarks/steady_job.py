"""A compute-bound Keras job: `steady_job.py STEP_MS SECONDS [profiler|cprofile]`. It prints its mean step time."""

from __future__ import annotations

import cProfile
import sys
import tempfile
import time
from typing import Any

import keras
import numpy as np
import tensorflow as tf

# Batch size and width that give about that step on two recent cores.
SHAPES = {1: (32, 128), 10: (512, 768), 200: (4096, 1280)}
STEPS_PER_EPOCH = {1: 5000, 10: 500, 200: 25}
step_ms, seconds, tool = int(sys.argv[1]), float(sys.argv[2]), sys.argv[3:]
batch, width = SHAPES[step_ms]
x = np.random.default_rng(0).normal(size=(batch, width)).astype("float32")
model = keras.Sequential([keras.Input((width,)), *(keras.layers.Dense(width, "relu") for _ in range(2))])
model.compile("sgd", "mse")


class Stopwatch(keras.callbacks.Callback):
    """From the end of the first step. Collecting an in-process profiler's data counts as its cost."""

    steps = -1

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.steps += 1
        if self.steps == 0:
            print("training", flush=True)
            self.began = time.perf_counter()
            if tool == ["profiler"]:
                tf.profiler.experimental.start(scratch)
            elif tool == ["cprofile"]:
                profile.enable()
        elif time.perf_counter() - self.began > seconds:
            if tool == ["profiler"]:
                tf.profiler.experimental.stop()
            self.step_s, self.model.stop_training = (time.perf_counter() - self.began) / self.steps, True


stopwatch, profile = Stopwatch(), cProfile.Profile()
with tempfile.TemporaryDirectory() as scratch:
    data = tf.data.Dataset.from_tensors((x, x)).repeat()
    options = {"steps_per_epoch": STEPS_PER_EPOCH[step_ms], "epochs": 10**6, "shuffle": False, "verbose": 0}
    model.fit(data, callbacks=[stopwatch], **options)
print(stopwatch.step_s)
