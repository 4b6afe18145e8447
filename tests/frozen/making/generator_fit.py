"""Keras's `fit` on a Python generator, with a list that grows and an exception at the end."""

import time

import keras
import numpy as np
import tensorflow as tf

kept = []


def batches():
    for _ in range(40):
        time.sleep(0.04)
        kept.append(np.ones(100_000))
        yield np.random.rand(16, 8).astype("float32"), np.random.rand(16, 1).astype("float32")


shapes = (tf.TensorSpec((16, 8)), tf.TensorSpec((16, 1)))
data = tf.data.Dataset.from_generator(batches, output_signature=shapes).prefetch(2)
model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(8, "relu"), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(data, epochs=8, validation_data=data.take(4), verbose=0)
raise ValueError("the results could not be saved")
