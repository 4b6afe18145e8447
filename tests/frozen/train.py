"""The job that the recordings here were made from. They cite its lines, so it must not change."""

import keras
import numpy as np
import tensorflow as tf

ITEMS, BATCH = 2000, 128
rng = np.random.default_rng(0)
pairs = rng.integers(ITEMS, size=(40, BATCH, 2))
model = keras.Sequential([keras.layers.Embedding(ITEMS, 512), keras.layers.Dense(1024, "relu"), keras.layers.Dense(64)])
optimizer = keras.optimizers.SGD()


def jitter(batch):
    return (batch + tf.cast(tf.random.uniform([BATCH, 2]) > 0.99, tf.int64)) % ITEMS


def sample_negatives(positives):
    everything = np.arange(ITEMS)
    return np.stack([rng.choice(np.setdiff1d(everything, [p])) for p in positives])


def rebuild_index():
    return np.sort(rng.random((ITEMS, 8 * ITEMS)), axis=1)


@tf.function
def train_step(batch, negatives):
    with tf.GradientTape() as tape:
        user, liked, other = model(batch[:, 0]), model(batch[:, 1]), model(negatives)
        loss = tf.reduce_mean(tf.nn.softplus(tf.reduce_sum(user * (other - liked), axis=1)))
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)


data = tf.data.Dataset.from_tensor_slices(pairs).shuffle(8).map(jitter).prefetch(2)
for epoch in range(8):
    for batch in data:
        negatives = sample_negatives(batch.numpy()[:, 1])
        train_step(batch, negatives)
    if epoch % 2:
        index = rebuild_index()
