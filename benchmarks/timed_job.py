"""A Keras `fit` with epochs of about five seconds: `timed_job.py STEP_MS SECONDS`."""

import sys
import time

import keras
import numpy as np
import tensorflow as tf

EPOCH_S = 5
step_s, seconds = int(sys.argv[1]) / 1000, int(sys.argv[2])
x = np.random.default_rng(0).normal(size=(32, 128)).astype("float32")
model = keras.Sequential([keras.Input((128,)), keras.layers.Dense(128, "relu"), keras.layers.Dense(128)])
model.compile("sgd", "mse")
pause = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: time.sleep(step_s))
model.fit(
    tf.data.Dataset.from_tensors((x, x)).repeat(),
    epochs=seconds // EPOCH_S,
    steps_per_epoch=round(EPOCH_S / step_s),
    callbacks=[pause],
    verbose=0,
)
