"""A `fit` that waits for a serial `map`, which `tune` can cache."""

import keras
import numpy as np
import tensorflow as tf

photo = tf.io.encode_jpeg(np.random.default_rng(0).integers(256, size=(400, 400, 3), dtype="uint8"))


def decode(index):
    pixels = tf.io.decode_jpeg(tf.gather([photo, photo], index % 2), 3)
    return tf.reshape(tf.image.resize(pixels, (4, 4)) / 255, [48]), index % 4


data = tf.data.Dataset.range(160).map(decode)
data = data.batch(8)
model = keras.Sequential([keras.Input((48,)), keras.layers.Dense(4)])
model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
model.fit(data, epochs=12, verbose=0)
