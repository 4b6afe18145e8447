"""A hand-written loop that unfreezes its base in a later epoch, and lowers its learning rate on a plateau."""

import keras
import numpy as np
import tensorflow as tf

x = np.random.randn(650, 8).astype("float32")
y = np.abs(x[:, :1]) * 3
base = keras.layers.Dense(16, activation="relu")
model = keras.Sequential([keras.Input((8,)), base, keras.layers.Dense(1)])
optimizer = keras.optimizers.SGD(0.02)
optimizer.build(model.trainable_variables)
base.trainable = False
held_out = tf.data.Dataset.from_tensor_slices((x, y)).batch(50)


def step(rows, labels, trainable):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(model(rows, training=True) - labels))
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)


def error(rows, labels):
    return tf.reduce_mean(tf.square(model(rows) - labels))


best = np.inf
for epoch in range(40):
    if epoch == 20:
        base.trainable = True
    for start in range(0, len(x), 32):
        step(x[start : start + 32], y[start : start + 32], base.trainable)
    total = tf.constant(0.0)
    for rows, labels in held_out:
        total += error(rows, labels)
    if total < best:
        best = total
    else:
        optimizer.learning_rate = optimizer.learning_rate * 0.5
for _ in range(2):
    for rows, labels in held_out:
        step(rows, labels, base.trainable)
