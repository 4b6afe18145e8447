"""An eager variational autoencoder, which draws from each of TensorFlow's interfaces and from numpy."""

import keras
import numpy as np
import tensorflow as tf

data = np.random.rand(256, 12).astype("float32")
encoder = keras.Sequential([keras.layers.Dense(16, "relu"), keras.layers.Dropout(0.1), keras.layers.Dense(8)])
decoder = keras.Sequential([keras.layers.Dense(16, "relu"), keras.layers.Dense(12)])
optimizer = keras.optimizers.Adam(0.01)
generator = tf.random.Generator.from_seed(1)
seeds = keras.random.SeedGenerator(2)


def step(x, jitter):
    with tf.GradientTape() as tape:
        noisy = x + jitter + 0.01 * generator.normal(tf.shape(x)) + 0.01 * keras.random.uniform((12,), seed=seeds)
        mean, log_variance = tf.split(encoder(noisy, training=True), 2, axis=1)
        noise = tf.random.normal(
            tf.shape(mean),
        )
        error = tf.square(decoder(mean + noise * tf.exp(log_variance / 2)) - x)
        divergence = tf.exp(log_variance) + mean**2 - 1 - log_variance
        loss = tf.reduce_mean(error) + 0.1 * tf.reduce_mean(divergence)
    weights = encoder.trainable_variables + decoder.trainable_variables
    optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))


for _ in range(4):
    for batch in tf.data.Dataset.from_tensor_slices(data).shuffle(256).batch(32):
        step(batch, np.random.normal(0, 0.1, 12).astype("float32"))
