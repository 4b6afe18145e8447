"""A Keras job that moves on to its next kind of trouble each time that it is sent a line."""

import select
import sys
import threading
import time

import keras
import numpy as np
import tensorflow as tf

EVALUATION_STEPS, EVALUATION_STEP_S = 300, 0.25
x = np.zeros((640, 8), "float32")
model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
began = []


class Next(Exception):
    pass


def obey():
    if select.select([sys.stdin], [], [], 0)[0]:
        if sys.stdin.readline().strip() != "hooks":
            raise Next
        print(keras.callbacks.CallbackList.on_epoch_end.__code__ is pristine and len(sys._current_frames()) == 1)


class Negatives(keras.callbacks.Callback):
    def on_train_batch_begin(self, batch, logs=None):
        np.sort(np.random.default_rng(batch).random(4_000_000))  # the planted line
        obey()


class Silent(keras.callbacks.Callback):
    def on_test_batch_begin(self, batch, logs=None):
        began.append(time.time())
        time.sleep(EVALUATION_STEP_S)
        obey()


def deadlocking():
    lock = threading.Lock()
    lock.acquire()
    print(began)
    lock.acquire()  # the deadlock
    yield x[:32], x[:32, :1]


options = tf.data.Options()
options.autotune.enabled = False  # with it on, TensorFlow can idle for seconds at the end of an epoch, at random
batches = tf.data.Dataset.from_tensor_slices((x, x[:, :1])).batch(32).with_options(options)
model.fit(batches, epochs=1, verbose=0, validation_data=(x, x[:, :1]))
pristine = keras.callbacks.CallbackList.on_epoch_end.__code__
try:
    print("training")
    model.fit(batches, epochs=10_000, verbose=0, callbacks=[Negatives()])
except Next:
    pass
try:
    print("evaluating")
    test = np.zeros((32 * EVALUATION_STEPS, 8), "float32")
    model.evaluate(test, test[:, :1], verbose=0, callbacks=[Silent()])
except Next:
    pass
signature = tf.TensorSpec((32, 8)), tf.TensorSpec((32, 1))
model.fit(tf.data.Dataset.from_generator(deadlocking, output_signature=signature), verbose=0)
