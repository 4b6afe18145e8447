"""plain_loop.py EPOCHS: a training loop whose every epoch takes about three seconds, most of it in `prepare`."""

import sys
import time

import tensorflow as tf

weights = tf.Variable(tf.ones((8, 1)))


def prepare():
    time.sleep(0.09)


@tf.function
def train_step(batch):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(batch @ weights))
    weights.assign_sub(0.01 * tape.gradient(loss, weights))


data = tf.data.Dataset.from_tensor_slices(tf.ones((118, 8))).batch(4)
for epoch in range(int(sys.argv[1])):  # noqa: B007 - the daemon reads the counters
    for step, batch in enumerate(data):  # noqa: B007
        prepare()
        train_step(batch)
    next(iter(data))
    time.sleep(0.2)
