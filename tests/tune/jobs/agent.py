"""An eager agent that samples its actions in a corridor, and learns from each episode."""

import keras
import numpy as np
import tensorflow as tf

policy = keras.Sequential([keras.Input((2,)), keras.layers.Dense(16, "tanh"), keras.layers.Dense(2)])
optimizer = keras.optimizers.Adam(0.02)


def act(state):
    logits = policy(state) + np.random.normal(0, 1, 2).astype("float32")
    return tf.random.categorical(logits, 1)[0, 0]


def learn(states, actions, returns):
    with tf.GradientTape() as tape:
        surprise = tf.nn.sparse_softmax_cross_entropy_with_logits(actions, policy(states))
        loss = tf.reduce_mean(surprise * (returns - tf.reduce_mean(returns)))
    optimizer.apply(tape.gradient(loss, policy.trainable_variables), policy.trainable_variables)


for _ in range(30):
    position, states, actions = 0, [], []
    while abs(position) < 4 and len(states) < 12:
        states.append([position / 4, len(states) / 12])
        actions.append(int(act(np.float32(states[-1:]))))
        position += 2 * actions[-1] - 1
    learn(np.float32(states), np.int32(actions), np.float32(position * 0.9 ** np.arange(len(states))[::-1]))
