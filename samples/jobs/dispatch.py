"""Jobs that call TensorFlow in a costly way."""

from __future__ import annotations

import time
from typing import Any

import keras
import tensorflow as tf

from tfscope.samples.jobs.parts import CLASSES, classifier, compiled, examples, stepper, update


def retracing(fixed: bool) -> None:
    (x, y), train_step = examples(256, 512), stepper(classifier(512, 256))
    for step in range(300):
        weight = 0.9 ** (step // 10)
        train_step(x, y, tf.constant(weight) if fixed else weight)


def xla_shapes(fixed: bool) -> None:
    x, y = examples(64, 48, 64)
    layers = [keras.layers.Dense(256, "relu"), keras.layers.GlobalMaxPooling1D(), keras.layers.Dense(CLASSES)]
    model = compiled(keras.Sequential([keras.Input((None, 64)), *layers]))
    signature = [tf.TensorSpec((64, None, 64)), tf.TensorSpec((64,), tf.int64)]
    train_step = stepper(model, jit_compile=True, input_signature=signature)
    for step in range(200):
        train_step(x if fixed else x[:, : 38 + step // 20], y)


def eager_step(fixed: bool) -> None:
    (x, y), model = examples(128, 256), classifier(256, 256)
    train_step = stepper(model)
    for _ in range(300):
        train_step(x, y) if fixed else update(model, x, y)


def predict_in_loop(fixed: bool) -> None:
    (x, _), model = examples(60, 64), classifier(64, 64)
    for row in x:
        model.predict_on_batch(row[None]) if fixed else model.predict(row[None], verbose=0)


def fit_in_loop(fixed: bool) -> None:
    (x, y), model = examples(32, 64), classifier(64, 64)
    for _ in range(20):
        model.train_on_batch(x, y) if fixed else model.fit(x, y, verbose=0)


def small_steps(fixed: bool) -> None:
    model = classifier(16, 16, steps_per_execution=32 if fixed else 1)
    model.fit(*examples(1024 * 8, 16), batch_size=8, epochs=3, verbose=0)


def device_sync(fixed: bool) -> None:
    (x, y), train_step = map(tf.constant, examples(512, 1024)), stepper(classifier(1024, 1024))
    train_step(x, y)
    tf.config.experimental.set_synchronous_execution(False)  # as on a GPU
    losses = []
    for _ in range(60):
        time.sleep(0.02)  # the next batch arrives
        loss = train_step(x, y)
        losses.append(loss if fixed else float(loss))
    print(f"loss {float(losses[-1]):.3f}")


def validation(fixed: bool) -> None:
    held_out, model = examples(60 * 512, 512), classifier(512, 512)
    options = {"validation_data": held_out, "validation_freq": 4 if fixed else 1, "verbose": 0}
    model.fit(*examples(12 * 512, 512), batch_size=512, epochs=4, **options)


def small_eval_batches(fixed: bool) -> None:
    (x, y), model = examples(4096, 256), classifier(256, 256)
    model.fit(x, y, batch_size=256, epochs=3, verbose=0)
    model.evaluate(x, y, batch_size=128 if fixed else 2, verbose=0)


def second_gradient(fixed: bool) -> None:
    (x, y), model = examples(512, 768), classifier(768, 768)
    model.optimizer.build(model.trainable_variables)

    @tf.function
    def train_step() -> Any:
        with tf.GradientTape(persistent=True) as tape:
            logits = model(x)
            loss, spread = model.loss(y, logits), tf.math.reduce_variance(logits)
        weights = model.trainable_variables
        model.optimizer.apply(tape.gradient(loss, weights), weights)
        return loss if fixed else tf.linalg.global_norm(tape.gradient(spread, weights))

    for _ in range(100):
        train_step()
