"""A fit on a file of unknown length, whose examples would take 40 TB."""

import keras
import tensorflow as tf

with open("train.txt", "w") as file:
    file.write("1\n" * 10_000_000)


def load(line):
    value = tf.strings.to_number(line)
    return tf.fill([1000, 1000], value), value


data = tf.data.TextLineDataset("train.txt").map(load).batch(2)
model = keras.Sequential([keras.Input((1000, 1000)), keras.layers.GlobalAveragePooling1D(), keras.layers.Dense(1)])
model.compile(keras.optimizers.SGD(1e-4), "mse")
model.fit(data, epochs=3, verbose=0)
