"""Train small models on a frozen base, with and without `frozen_once`, and print what each learnt."""

import contextlib
import json
import math

import numpy as np
import tensorflow as tf

from tfscope.editing.frozen_layers import FROZEN_ONCE

keras, layers = tf.keras, tf.keras.layers
X, Y = np.random.default_rng(0).random((70, 8, 8, 3)), np.arange(70) % 3


def guard(megabytes=100):
    names = {"contextlib": contextlib, "math": math, "tf": tf}
    exec(FROZEN_ONCE.source("frozen_once", MEGABYTES=megabytes), names)
    return names["frozen_once"]


def frozen(*body):
    inputs = outputs = keras.Input((8, 8, 3))
    for layer in (layers.Conv2D(4, 3, name="first"), layers.BatchNormalization(), *body):
        outputs = layer(outputs)
    base = keras.Model(inputs, outputs)
    base.trainable = False
    return base


def added():
    base, model = frozen(), keras.Sequential()
    for layer in (base, layers.Flatten(), layers.Dense(4), layers.Dense(3)):
        model.add(layer)
    return model, base


def flat(*body):
    base = frozen(*body)
    return keras.Model(base.input, layers.Dense(3)(layers.Dropout(0.0)(layers.Flatten()(base.output)))), base


def nested():
    base, inputs = frozen(), keras.Input((8, 8, 3))
    return keras.Model(inputs, layers.Dense(3)(layers.Flatten()(base(inputs, training=False)))), base


def skipping():
    base = frozen()
    features = layers.Flatten()(base.output)
    joined = layers.concatenate([layers.Dense(4)(features), layers.Flatten()(base.input)])
    return keras.Model(base.input, layers.Dense(3)(joined)), base


MODELS = {
    "added": added,
    "flat": flat,
    "nested": nested,
    "skipping": skipping,
    "drawing": lambda: flat(layers.GaussianNoise(1e-9)),
    "penalised": lambda: flat(layers.ActivityRegularization(l2=1e-3)),
}


def compiled(model):
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def losses(make, manager):
    """The examples change between two fits, and the base is trained in a third."""
    keras.utils.set_random_seed(0)
    model, base = make()
    compiled(model)
    found = []
    for inputs, is_trained in ((X, False), (1 - X, False), (X, True)):
        if is_trained:
            base.trainable = True
            compiled(model)
        with manager(model):
            history = model.fit(inputs, Y, epochs=2, shuffle=False, validation_split=0.2, verbose=0).history
        found += history["loss"] + history["val_loss"]
    return found


def skips_the_base(make, manager):
    """Spoil the base after the first epoch. The second is unharmed only if it does not run the base."""
    model, base = make()
    kernel = base.get_layer("first").kernel
    spoil = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: kernel.assign(np.full(kernel.shape, np.nan)))
    with manager(compiled(model)):
        return math.isfinite(model.fit(X, Y, epochs=2, callbacks=[spoil], verbose=0).history["loss"][1])


if __name__ == "__main__":
    outcomes = {
        name: {
            "before": losses(make, contextlib.nullcontext),
            "after": losses(make, guard()),
            "skips": skips_the_base(make, guard()),
        }
        for name, make in MODELS.items()
    }
    print(json.dumps({"models": outcomes, "skips with no room": skips_the_base(flat, guard(0))}))
