"""What every rule's example can use. An example's program is this file, then its `setup`, then `before` or `after`."""

import time  # noqa: F401

import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
x = rng.standard_normal((4096, 32), dtype="float32")
y = rng.integers(8, size=4096)
BATCH_SPEC = tf.TensorSpec([None, 32]), tf.TensorSpec([None], tf.int64)
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def build_model(width=32):
    hidden = [keras.layers.Dense(width, "relu") for _ in range(2)]
    return keras.Sequential([keras.Input((32,)), *hidden, keras.layers.Dense(8)])


def compiled(built):
    built.compile("sgd", LOSS)
    return built


model = compiled(build_model())


def update(rows, labels):
    with tf.GradientTape() as tape:
        loss = LOSS(labels, model(rows))
    weights = model.trainable_variables
    model.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
    return loss


train_step = tf.function(update)


def unoptimised(data):
    """Turn off the rewrites with which newer releases of TensorFlow mend some pipelines by themselves."""
    plain = tf.data.Options()
    plain.experimental_optimization.apply_default_optimizations = False
    plain.experimental_optimization.inject_prefetch = False
    return data.with_options(plain)


def labelled(item):
    """Return a dataset that has this item 512 times, each with a label."""
    return unoptimised(tf.data.Dataset.from_tensor_slices(y[:512])).map(lambda label: (item, label))


JPEG = tf.io.encode_jpeg(rng.integers(256, size=(384, 384, 3), dtype="uint8"))
photos = unoptimised(tf.data.Dataset.from_tensor_slices((tf.fill([512], JPEG), y[:512])))


def decode(photo, label):
    return tf.reshape(tf.image.resize(tf.io.decode_jpeg(photo, 3), (4, 8))[..., 0] / 255, [32]), label


def augment(rows, label):
    return rows + tf.random.normal([32], stddev=0.01, seed=1), label
