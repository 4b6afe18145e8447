"""Jobs that wait for tf.data."""

from __future__ import annotations

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from tfscope.samples.jobs.parts import CLASSES, classifier, examples

AUTOTUNE = tf.data.AUTOTUNE


def _fit(data: Any, epochs: int, features: int = 192, width: int = 64) -> None:
    """With the rewrites off that newer releases use to repair some of these pipelines by themselves."""
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_optimization.inject_prefetch = False
    classifier(features, width).fit(data.with_options(options), epochs=epochs, shuffle=False, verbose=0)


def _photos(count: int) -> Any:
    photo = tf.io.encode_jpeg(np.random.default_rng(3).integers(256, size=(384, 384, 3), dtype="uint8"))
    return tf.data.Dataset.from_tensor_slices((tf.fill([count], photo), np.arange(count) % CLASSES))


def thumbnail(photo: Any, label: Any) -> tuple[Any, Any]:
    return tf.reshape(tf.image.resize(tf.io.decode_jpeg(photo, 3), (8, 8)) / 255, [192]), label


def random_thumbnail(photo: Any, label: Any) -> tuple[Any, Any]:
    pixels, label = thumbnail(photo, label)
    return pixels + tf.random.normal([192], stddev=0.01), label


def serial_map(fixed: bool) -> None:
    data = _photos(20 * 32).map(random_thumbnail, num_parallel_calls=AUTOTUNE if fixed else None)
    _fit(data.batch(32).prefetch(2), epochs=3)


def no_cache(fixed: bool) -> None:
    data = _photos(15 * 32).map(thumbnail, num_parallel_calls=AUTOTUNE)
    _fit((data.cache() if fixed else data).batch(32).prefetch(2), epochs=6)


def shuffle_refill(fixed: bool) -> None:
    data = _photos(30 * 16).map(thumbnail)
    _fit((data.cache() if fixed else data).shuffle(30 * 16).batch(16).prefetch(2), epochs=5)


def too_many_threads(fixed: bool) -> None:
    options = tf.data.Options()
    options.threading.private_threadpool_size = workers = 2 if fixed else 64
    data = _photos(12 * 64).map(random_thumbnail, num_parallel_calls=workers)
    _fit(data.batch(64).prefetch(2).with_options(options), epochs=4)


def map_before_batch(fixed: bool) -> None:
    def jitter(features: Any, label: Any) -> tuple[Any, Any]:
        return features * tf.random.uniform([], 0.9, 1.1) + 0.1, label

    data = tf.data.Dataset.from_tensor_slices(examples(30 * 1024, 16))
    data = data.batch(1024).map(jitter) if fixed else data.map(jitter).batch(1024)
    _fit(data.prefetch(2), epochs=4, features=16)


def py_function(fixed: bool) -> None:
    def clip(batch: Any) -> Any:
        return np.array([[max(-1.0, min(1.0, value)) for value in row] for row in batch.tolist()], "float32")

    def prepare(batch: Any, labels: Any) -> tuple[Any, Any]:
        clipped = tf.clip_by_value(batch, -1.0, 1.0) if fixed else tf.numpy_function(clip, [batch], tf.float32)
        return tf.ensure_shape(clipped, [None, 192]), labels

    data = tf.data.Dataset.from_tensor_slices(examples(30 * 256, 192)).batch(256)
    _fit(data.map(prepare, num_parallel_calls=AUTOTUNE).prefetch(2), epochs=4)


def _remote_batches(count: int, latency_s: float, shape: tuple[int, int], readers: int = 1) -> Any:
    x, y = examples(*shape)

    def download(_: int) -> tuple[Any, Any]:
        time.sleep(latency_s)
        return x, y

    def batches() -> Iterator[tuple[Any, Any]]:
        with ThreadPoolExecutor(readers) as pool:
            yield from (pool.map if readers > 1 else map)(download, range(count))

    signature = (tf.TensorSpec(shape), tf.TensorSpec(shape[:1], tf.int64))
    return tf.data.Dataset.from_generator(batches, output_signature=signature)


def no_prefetch(fixed: bool) -> None:
    data = _remote_batches(30, 0.025, (512, 1024))
    _fit(data.prefetch(2) if fixed else data, epochs=2, features=1024, width=1024)


def slow_reads(fixed: bool) -> None:
    _fit(_remote_batches(40, 0.03, (256, 512), 8 if fixed else 1).prefetch(2), epochs=2, features=512, width=512)
