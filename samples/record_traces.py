"""Records the small traces in `traces/`, each of a few steps with one plain cause.

Run as `python samples/record_traces.py [DIRECTORY]`.
"""

from __future__ import annotations

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

STEPS = 6
PAUSE_S = 0.02
WIDTH = 384

weights = tf.Variable(tf.random.normal((WIDTH, WIDTH), stddev=0.05))
features = tf.random.normal((WIDTH, WIDTH))


def train_step(batch: Any, rate: Any = 0.01) -> Any:
    with tf.GradientTape() as tape:
        with tf.name_scope("hidden"):
            hidden = tf.tanh(batch @ weights)
        with tf.name_scope("output"):
            loss = tf.reduce_mean(tf.square(hidden @ weights))
    gradient = tape.gradient(loss, weights)
    with tf.name_scope("sgd"):
        weights.assign_sub(rate * gradient)
    return loss


graph_step, xla_step = tf.function(train_step), tf.function(train_step, jit_compile=True)


def python_between_steps(first_run: bool) -> None:
    for _ in range(STEPS):
        graph_step(features)
        time.sleep(PAUSE_S)


def eager(first_run: bool) -> None:
    for _ in range(STEPS):
        float(train_step(features))
        time.sleep(PAUSE_S)


def shuffled_jpegs(first_run: bool) -> None:
    photo = tf.io.encode_jpeg(np.random.default_rng(0).integers(256, size=(512, 512, 3), dtype="uint8"))
    data = tf.data.Dataset.from_tensors(photo).repeat().map(lambda record: tf.io.decode_jpeg(record)[0, :WIDTH, 0])
    batches = iter(data.shuffle(12).batch(4).prefetch(1))
    for number in range(STEPS):
        with tf.profiler.experimental.Trace("train", step_num=number, _r=1):
            graph_step(tf.cast(next(batches), tf.float32))


def retrace(first_run: bool) -> None:
    for number in range(STEPS):
        graph_step(features, 0.02 if number == 2 and not first_run else 0.01)


def xla(first_run: bool) -> None:
    for number in range(STEPS):
        xla_step(features[: 128 if number == 2 and not first_run else WIDTH])


layers = [keras.layers.Dense(256, "relu"), keras.layers.Dense(256, "relu"), keras.layers.Dense(10)]
model = keras.Sequential([keras.Input((WIDTH,)), *layers])
model.compile("adam", "mse", jit_compile=False)


def keras_mlp(first_run: bool) -> None:
    for _ in range(STEPS):
        model.train_on_batch(features, features[:, :10])


def record(loop: Callable[[bool], None], directory: Path) -> None:
    loop(True)
    with tempfile.TemporaryDirectory() as logs:
        with tf.profiler.experimental.Profile(logs):
            loop(False)
        content = next(Path(logs).rglob("*.xplane.pb")).read_bytes()
    for folder in (sys.prefix, sys.base_prefix, str(Path(__file__).resolve().parent)):  # XLA records source paths
        content = content.replace(folder.encode(), b"/".ljust(len(folder.encode()), b"_"))
    (directory / f"{loop.__name__}.xplane.pb").write_bytes(content)


if __name__ == "__main__":
    for each in (python_between_steps, eager, shuffled_jpegs, retrace, xla, keras_mlp):
        record(each, Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "traces")
