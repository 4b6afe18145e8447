"""Jobs whose training thread does something other than train."""

from __future__ import annotations

import tempfile
import time
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfscope.samples.jobs.parts import classifier, examples, stepper


def numpy_between_batches(fixed: bool) -> None:
    x, y = examples(20 * 128, 512)
    train_step, reference = stepper(classifier(512, 512)), np.sort(x[:400].ravel())

    def rank_normalise(batch: Any) -> Any:
        if fixed:
            return np.tanh(batch)
        return np.stack([np.searchsorted(np.sort(reference[::4]), row) for row in batch]).astype("float32") / 5e4

    for epoch in range(4):
        for rows in np.split(np.arange(len(x)), 20):
            loss = train_step(rank_normalise(x[rows]), y[rows])
        print(f"epoch {epoch + 1}: loss {float(loss):.3f}")


def numpy_between_epochs(fixed: bool) -> None:
    x, y = examples(30 * 256, 512)

    def cluster_labels(epoch: int, logs: Any) -> None:
        sample = x[:50] if fixed else x
        np.argsort(sample[:1500] @ sample.T, axis=1)

    relabel = keras.callbacks.LambdaCallback(on_epoch_end=cluster_labels)
    classifier(512, 512).fit(x, y, batch_size=256, epochs=5, callbacks=[relabel], verbose=0)


def slow_callback(fixed: bool) -> None:
    x, y = examples(60 * 256, 512)

    class Percentiles(keras.callbacks.Callback):
        def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
            if not fixed or batch % 100 == 99:
                np.percentile(x[:1500], [1, 50, 99])

    classifier(512, 512).fit(x, y, batch_size=256, epochs=3, callbacks=[Percentiles()], verbose=0)


def checkpoints(fixed: bool) -> None:
    (x, y), model = examples(64, 1024), classifier(1024, 1024)
    train_step, table = stepper(model), tf.Variable(tf.ones((4000, 1024)))
    checkpoint = tf.train.Checkpoint(weights=model.trainable_variables, table=table)
    with tempfile.TemporaryDirectory() as directory:
        for step in range(160):
            train_step(x, y)
            if step % (160 if fixed else 4) == 0:
                checkpoint.write(f"{directory}/latest")


def summaries(fixed: bool) -> None:
    (x, y), model = examples(64, 1024), classifier(1024, 256)
    train_step = stepper(model)
    with tempfile.TemporaryDirectory() as directory, tf.summary.create_file_writer(directory).as_default():
        for step in range(300):
            train_step(x, y)
            if step % (100 if fixed else 1) == 0:
                tf.summary.write("kernel", model.trainable_variables[0].value, step)
                tf.summary.flush()


def sleeping(fixed: bool) -> None:
    (x, y), train_step = examples(256, 512), stepper(classifier(512, 512))
    for _ in range(200):
        train_step(x, y)
        time.sleep(0 if fixed else 0.01)


def leak(fixed: bool) -> None:
    (x, y), train_step, kept = examples(512, 1024), stepper(classifier(1024, 1024)), []
    began = time.monotonic()
    for epoch in range(6):
        while time.monotonic() - began < epoch + 1:
            train_step(x, y)
        kept.append(np.ones(10 if fixed else 15_000_000))
