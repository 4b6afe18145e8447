"""Well-fed models of several kinds. Only `xla`, on a CPU, has anything to fix."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfscope.samples.jobs.parts import CLASSES, compiled, examples

layers = keras.layers


def _fit(model: Any, x: Any, y: Any, batch_size: int, **options: Any) -> None:
    data = tf.data.Dataset.from_tensor_slices((x, y)).batch(batch_size).cache().prefetch(2)
    steady = tf.data.Options()
    steady.autotune.enabled = False  # with it on, TensorFlow can idle for seconds at the end of an epoch, at random
    compiled(model, **options).fit(data.with_options(steady), epochs=3, shuffle=False, verbose=0)


def _convolutional() -> Any:
    body = [layers.Conv2D(32, 3, activation="relu"), layers.Conv2D(64, 3, activation="relu")]
    return keras.Sequential([keras.Input((28, 28, 3)), *body, layers.GlobalAveragePooling2D(), layers.Dense(CLASSES)])


def conv(fixed: bool) -> None:
    _fit(_convolutional(), *examples(25 * 64, 28, 28, 3), 64)


def xla(fixed: bool) -> None:
    _fit(_convolutional(), *examples(15 * 32, 28, 28, 3), 32, jit_compile=not fixed)


def recurrent(fixed: bool) -> None:
    model = keras.Sequential([keras.Input((24, 64)), layers.GRU(192), layers.Dense(CLASSES)])
    _fit(model, *examples(20 * 64, 24, 64), 64)


def transformer(fixed: bool) -> None:
    tokens = keras.Input((32, 96))
    hidden = layers.LayerNormalization()(tokens + layers.MultiHeadAttention(4, 24)(tokens, tokens))
    hidden = layers.LayerNormalization()(hidden + layers.Dense(96)(layers.Dense(384, "gelu")(hidden)))
    model = keras.Model(tokens, layers.Dense(CLASSES)(layers.GlobalAveragePooling1D()(hidden)))
    _fit(model, *examples(20 * 48, 32, 96), 48)


def embedding(fixed: bool) -> None:
    words = np.random.default_rng(5).integers(20_000, size=(30 * 512, 48))
    body = [layers.Embedding(20_000, 96), layers.GlobalAveragePooling1D(), layers.Dense(256, "relu")]
    model = keras.Sequential([keras.Input((48,), dtype="int64"), *body, layers.Dense(CLASSES)])
    _fit(model, words, words[:, 0] % CLASSES, 512)
