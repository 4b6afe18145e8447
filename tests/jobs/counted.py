"""Keras fits that count their own steps and examples. The test chooses which Keras `tf.keras` is.

Each job writes its counts to NAME.json, in the directory that COUNTS names.
"""

import json
import os
from pathlib import Path

import numpy as np
import tensorflow as tf

keras = tf.keras
X, Y = np.ones((95, 4), "float32"), np.ones((95, 1), "float32")


def fit(name, *data, steps_per_execution=1, callbacks=(), **options):
    # The optimizer's own count can also rise in a call that finds no data.
    steps, examples = tf.Variable(0), tf.Variable(0)

    class Counting(keras.layers.Layer):
        def call(self, inputs, training=False):
            if training:
                rows = tf.cast(tf.reduce_sum(inputs[:, 0]), tf.int32)  # from the values, so that it waits for them
                steps.assign_add(tf.minimum(rows, 1))
                examples.assign_add(rows)
            return inputs

        def compute_output_shape(self, shape):
            return shape

    model = keras.Sequential([keras.Input((4,)), Counting(), keras.layers.Dense(1)])
    model.compile("sgd", "mse", steps_per_execution=steps_per_execution)
    model.fit(*data, epochs=3, verbose=0, callbacks=list(callbacks), **options)
    counts = {"steps": int(steps), "examples": int(examples)}
    Path(os.environ["COUNTS"], f"{name}.json").write_text(json.dumps(counts))


def rows(count=95):
    return tf.data.Dataset.from_tensor_slices((X[:count], Y[:count]))


def whole_executions():
    fit("whole_executions", rows(80).batch(10), steps_per_execution=4, validation_data=rows(40).batch(10))


def short_last_execution():
    fit("short_last_execution", rows(90).batch(9), steps_per_execution=4)


def executions_of_unknown_length():
    fit("executions_of_unknown_length", rows(90).batch(9).filter(lambda x, y: True), steps_per_execution=4)


def executions_past_steps_per_epoch():
    fit("executions_past_steps_per_epoch", rows().repeat().batch(10), steps_per_execution=4, steps_per_epoch=10)


def short_last_batch_of_arrays():
    fit("short_last_batch_of_arrays", X, Y, batch_size=30)


def short_last_batch_of_a_dataset():
    fit("short_last_batch_of_a_dataset", rows().batch(30).repeat().prefetch(1), steps_per_epoch=6)


def growing_sequence():
    class Growing(keras.utils.Sequence):
        size = 10

        def __len__(self):
            return 4

        def __getitem__(self, index):
            return X[: self.size + index], Y[: self.size + index]

    data = Growing()
    grow = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: setattr(data, "size", 10 + 20 * epoch))
    fit("growing_sequence", data, callbacks=[grow])


def uneven_generator():
    sizes = [4, 20, 20, 20] * 3
    fit("uneven_generator", ((X[:size], Y[:size]) for size in sizes), steps_per_epoch=4)


def buckets():
    numbered = rows(90).batch(45).unbatch().enumerate()
    data = numbered.bucket_by_sequence_length(lambda at, row: tf.cast(at % 2, tf.int32), [1], [5, 15])
    fit("buckets", data.map(lambda at, row: row), validation_data=rows().batch(40))
