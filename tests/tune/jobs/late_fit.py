"""Fits on each kind of data, with changes in later epochs. The first argument names the Keras to use."""

import importlib
import sys

import numpy as np
import tensorflow as tf

keras = importlib.import_module(sys.argv[1])
x = np.random.rand(1000, 4).astype("float32")
y = x.sum(1, keepdims=True)


def write_labels(value):
    with open("label.txt", "w") as file:
        file.write(str(value))


class Penalty(keras.layers.Layer):
    weight = 0.0

    def call(self, h):
        self.add_loss(self.weight * tf.reduce_mean(h * h))
        return h


class Later(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 6:
            penalty.weight = 5.0
        if epoch == 9:
            write_labels(5.0)


class Batches(keras.utils.Sequence):
    def __len__(self):
        return 50

    def __getitem__(self, index):
        return x[index * 20 : index * 20 + 20], y[index * 20 : index * 20 + 20]


def endless():
    while True:
        yield x[:20], y[:20]


def label(row):
    return row, tf.strings.to_number(tf.io.read_file("label.txt"))[None]


write_labels(1.0)
penalty = Penalty()
model = keras.Sequential(
    [keras.Input((4,)), keras.layers.Dense(8), penalty, keras.layers.Dropout(0.1), keras.layers.Dense(1)]
)
model.compile("sgd", "mse", run_eagerly=True)
labelled = tf.data.Dataset.from_tensor_slices(x).map(label).shuffle(100).batch(24)
model.fit(labelled, epochs=12, callbacks=[Later()], verbose=0)
model.compile("sgd", "mse", jit_compile=False)
plateau = keras.callbacks.ReduceLROnPlateau(patience=1, min_delta=0, factor=0.01)
model.fit(x, y, epochs=12, validation_split=0.2, callbacks=[plateau], verbose=0)
repeated = tf.data.Dataset.from_tensor_slices((x, y)).batch(20).repeat()
model.fit(repeated, steps_per_epoch=10, epochs=3, verbose=0)
model.fit(Batches(), epochs=2, verbose=0)
model.fit(endless(), steps_per_epoch=100, epochs=2, verbose=0)
model.evaluate(x, y, batch_size=10, verbose=0)
model.predict(repeated, steps=5, verbose=0)
