"""A model and data for the sample jobs."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np
import tensorflow as tf

CLASSES = 8


def classifier(features: int, width: int, **compile_options: Any) -> Any:
    layers = [keras.Input((features,)), *(keras.layers.Dense(width, "relu") for _ in range(2))]
    return compiled(keras.Sequential([*layers, keras.layers.Dense(CLASSES)]), **compile_options)


def compiled(model: Any, **options: Any) -> Any:
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True), **options)
    return model


def examples(*shape: int) -> tuple[Any, Any]:
    generator = np.random.default_rng(7)
    return generator.standard_normal(shape, dtype="float32"), generator.integers(CLASSES, size=shape[0])


def update(model: Any, features: Any, labels: Any, weight: Any = 1.0) -> Any:
    """One training step, for loops written by hand."""
    with tf.GradientTape() as tape:
        loss = weight * model.loss(labels, model(features))
    model.optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    return loss


def stepper(model: Any, **options: Any) -> Any:
    """`update` as a tf.function."""
    model.optimizer.build(model.trainable_variables)

    @tf.function(**options)
    def train_step(features: Any, labels: Any, weight: Any = 1.0) -> Any:
        return update(model, features, labels, weight)

    return train_step
