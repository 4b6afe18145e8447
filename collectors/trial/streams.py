"""Make random numbers that are the same eagerly, in a tf.function, under XLA and in any dtype.

TensorFlow's own generators differ between those. These numbers are an integer hash of a key and of each element's
index, made of ordinary ops. The hash has 32 bits and is held in int64, which every device and release can multiply.
"""

from __future__ import annotations

import math
import sys
from typing import Any, Callable

Bits = Callable[[Any], Any]
"""Is given a shape, and returns an int64 tensor of that shape with 32 random bits in each element."""
MASK = 2**32 - 1
# Each round is a shift and a multiplier. A multiplier is below 2**31, so that no product overflows.
_ROUNDS = ((16, 0x21F0AAAD), (15, 0x735A2D97))
_LAST_SHIFT = 15
# A float32 holds this many bits and the half that keeps a uniform number away from 0 and 1.
_FRACTION_BITS = 23
_LARGEST_BELOW_ONE = {"float16": 1 - 2**-11, "bfloat16": 1 - 2**-8}
# The share of a normal distribution that lies within two standard deviations.
_TRUNCATED_SHARE = math.erf(2 / math.sqrt(2))


def _tf() -> Any:
    return sys.modules["tensorflow"]


def _int64(value: Any) -> Any:
    tf = _tf()
    return tf.cast(tf.convert_to_tensor(value, dtype_hint=tf.int64), tf.int64)


def mixed(words: Any) -> Any:
    """Hash the low 32 bits of each element."""
    bitwise = _tf().bitwise
    mask = _int64(MASK)
    words = bitwise.bitwise_and(words, mask)
    for shift, multiplier in _ROUNDS:
        words = bitwise.bitwise_xor(words, bitwise.right_shift(words, _int64(shift)))
        words = bitwise.bitwise_and(words * multiplier, mask)
    return bitwise.bitwise_xor(words, bitwise.right_shift(words, _int64(_LAST_SHIFT)))


def size_of(shape: Any) -> Any:
    return _tf().reduce_prod(_int64(shape))


def bits_at(key: Any, offset: Any, shape: Any) -> Any:
    """Return the elements of a key's stream that begin at `offset`."""
    tf = _tf()
    indices = tf.range(size_of(shape)) + offset
    return tf.reshape(mixed(tf.bitwise.bitwise_xor(mixed(indices), _int64(key))), shape)


def key_from(*seeds: Any) -> Any:
    """Hash the integer tensors that seed a stateless op into one key."""
    tf = _tf()
    words = [tf.bitcast(each, tf.int64) if getattr(each, "dtype", None) == tf.uint64 else each for each in seeds]
    flat = tf.concat([tf.reshape(_int64(each), [-1]) for each in words], 0)
    halves = tf.concat([flat, tf.bitwise.right_shift(flat, _int64(32))], 0)
    places = tf.range(tf.size(halves, tf.int64))
    return mixed(tf.reduce_sum(mixed(mixed(halves) + places)))


def _fractions(bits: Any) -> Any:
    tf = _tf()
    kept = tf.bitwise.right_shift(bits, _int64(32 - _FRACTION_BITS))
    return (tf.cast(kept, tf.float32) + 0.5) * 2.0**-_FRACTION_BITS


def uniform(bits: Bits, shape: Any, dtype: Any, **_: Any) -> Any:
    tf = _tf()
    largest = _LARGEST_BELOW_ONE.get(tf.as_dtype(dtype).name, 1.0)
    return tf.cast(tf.minimum(_fractions(bits(shape)), largest), dtype)


def normal(bits: Bits, shape: Any, dtype: Any, share: float = 1.0, **_: Any) -> Any:
    tf = _tf()
    centred = 2 * _fractions(bits(shape)) - 1
    return tf.cast(tf.math.erfinv(centred * share) * math.sqrt(2), dtype)


def truncated_normal(bits: Bits, shape: Any, dtype: Any, **_: Any) -> Any:
    return normal(bits, shape, dtype, _TRUNCATED_SHARE)


def integers(bits: Bits, shape: Any, minval: Any, maxval: Any, **_: Any) -> Any:
    tf = _tf()
    low = _int64(minval)
    return tf.cast(low + bits(shape) % (_int64(maxval) - low), tf.convert_to_tensor(minval).dtype)


def full_integers(bits: Bits, shape: Any, dtype: Any, **_: Any) -> Any:
    return _tf().cast(bits(shape), dtype)


def categorical(bits: Bits, logits: Any, num_samples: Any, output_dtype: Any, **_: Any) -> Any:
    tf = _tf()
    logits = tf.cast(tf.stop_gradient(logits), tf.float64)
    cumulative = tf.cumsum(tf.nn.softmax(logits), axis=-1)
    shape = tf.stack([tf.shape(logits)[0], tf.cast(num_samples, tf.int32)])
    chosen = tf.searchsorted(cumulative, tf.cast(_fractions(bits(shape)), tf.float64), side="right")
    chosen = tf.minimum(chosen, tf.shape(logits)[1] - 1)
    return tf.cast(tf.reshape(chosen, shape), output_dtype or tf.int64)


def shuffle(bits: Bits, value: Any, **_: Any) -> Any:
    tf = _tf()
    value = tf.convert_to_tensor(value)
    if value.shape.rank == 0:
        return value
    shuffled = tf.gather(value, tf.argsort(tf.cast(bits(tf.shape(value)[:1]), tf.float64)))
    shuffled.set_shape(value.shape)
    return shuffled


def gamma(bits: Bits, shape: Any, alpha: Any, **_: Any) -> Any:
    """Seed TensorFlow's stateless op, which draws alike except under XLA."""
    tf = _tf()
    whole_shape = tf.concat([tf.cast(shape, tf.int32), tf.shape(alpha)], 0)
    return tf.raw_ops.StatelessRandomGammaV2(shape=whole_shape, seed=bits([2]), alpha=alpha)


def poisson(bits: Bits, shape: Any, rate: Any, dtype: Any, **_: Any) -> Any:
    """Seed TensorFlow's stateless op, which XLA does not compile."""
    tf = _tf()
    whole_shape = tf.concat([tf.cast(shape, tf.int32), tf.shape(rate)], 0)
    return tf.raw_ops.StatelessRandomPoisson(shape=whole_shape, seed=bits([2]), lam=rate, dtype=dtype)
