"""Keras 3 jobs that run on any backend, each with one known cause. Each is a `fit` of its own in one process."""

import sys
import time

import keras
import numpy as np

BATCH, STEPS, EPOCHS = 64, 20, 2


def dense(width=32, depth=1, shape=(32,)):
    layers = [keras.layers.Dense(width, activation="relu") for _ in range(depth)]
    pooling = [keras.layers.GlobalAveragePooling1D()] * (len(shape) > 1)
    model = keras.Sequential([keras.Input(shape), *layers, *pooling, keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return model


def arrays(rows, *shape):
    return np.ones((rows, *shape), "float32"), np.ones((rows, 1), "float32")


def busy(seconds):
    until = time.perf_counter() + seconds
    while time.perf_counter() < until:
        np.sort(np.random.rand(20_000))  # the cost


class Slow(keras.utils.PyDataset):
    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        busy(0.12)
        return arrays(BATCH, 32)


class Busy(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        busy(0.12)


def slow_input():
    dense().fit(Slow(), epochs=EPOCHS, verbose=0)


def slow_callback():
    dense().fit(*arrays(BATCH * STEPS, 32), batch_size=BATCH, epochs=EPOCHS, callbacks=[Busy()], verbose=0)


def healthy():
    data = arrays(512 * STEPS, 1024)
    dense(1024, 3, (1024,)).fit(*data, batch_size=512, epochs=EPOCHS, validation_data=arrays(1024, 1024), verbose=0)


def changing_shapes():
    batches = (arrays(BATCH, 4 + length, 8) for length in range(1000))
    dense(shape=(None, 8)).fit(batches, steps_per_epoch=6, epochs=EPOCHS, verbose=0)


def own_loop():
    model, batch = dense(), arrays(BATCH, 32)
    for _epoch in range(EPOCHS):
        for _ in range(STEPS):
            model.train_on_batch(*batch)


def endless():
    print("ready", flush=True)
    dense().fit(Slow(), epochs=10**6, verbose=0)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
