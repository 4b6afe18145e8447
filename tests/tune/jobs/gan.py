"""An eager Wasserstein GAN. It has two optimizers, and clips its critic's weights after their update."""

import keras
import numpy as np
import tensorflow as tf


def network(inputs, outputs):
    return keras.Sequential([keras.Input((inputs,)), keras.layers.Dense(32, "relu"), keras.layers.Dense(outputs)])


maker, critic = network(4, 2), network(2, 1)
maker_optimizer, critic_optimizer = keras.optimizers.Adam(0.02, 0.5), keras.optimizers.RMSprop(0.02)
rng = np.random.default_rng()


def real_points():
    return rng.normal(2, 0.5, (32, 2)).astype("float32")


def step(real):
    noise = tf.random.normal([32, 4])
    with tf.GradientTape() as maker_tape, tf.GradientTape() as critic_tape:
        fake = critic(maker(noise + tf.random.uniform([32, 4], -0.1, 0.1)))
        maker_loss = -tf.reduce_mean(fake)
        critic_loss = tf.reduce_mean(fake) - tf.reduce_mean(critic(real))
    maker_gradients = maker_tape.gradient(maker_loss, maker.trainable_variables)
    critic_gradients = critic_tape.gradient(critic_loss, critic.trainable_variables)
    maker_optimizer.apply(maker_gradients, maker.trainable_variables)
    critic_optimizer.apply(critic_gradients, critic.trainable_variables)
    for weight in critic.trainable_variables:
        weight.assign(tf.clip_by_value(weight, -0.3, 0.3))


for _ in range(100):
    step(real_points())
