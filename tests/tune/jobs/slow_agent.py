"""An agent that acts for a while before it learns, with the slow habits that such programs have."""

import numpy as np
import tensorflow as tf
from tensorflow import keras

rng = np.random.default_rng(0)


def network():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8, "tanh"), keras.layers.Dense(2)])
    model.compile("sgd", "mse")
    return model


actor, critic, target = network(), network(), network()
optimizer = keras.optimizers.SGD()
for turn in range(16):
    state = rng.random((1, 4), dtype="float32")
    values = critic.predict(state, verbose=0)
    if turn < 8:
        continue
    values[0, 0] = rng.random()
    critic.fit(state, values, verbose=0)
    with tf.GradientTape() as tape:
        loss = sum(tf.reduce_sum((actor(row[None]) - target(state)) ** 2) for row in np.repeat(state, turn % 3 + 1, 0))
    weights = actor.trainable_variables
    optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
    target.set_weights(critic.get_weights())
    print(sum(1 for each in tf.ones(3) if each > 0))
