"""A fit with dropout, and a bias whose gradient is only noise. The argument names the Keras to use."""

import importlib
import sys

import numpy as np

keras = importlib.import_module(sys.argv[1])
layers = keras.layers
x = np.random.randn(512, 32).astype("float32")
y = np.argmax(x[:, :4], axis=1)
model = keras.Sequential(
    [
        keras.Input((32,)),
        layers.Dense(64),
        layers.BatchNormalization(),
        layers.Activation("relu"),
        layers.Dropout(0.3),
        layers.Dense(64, activation="relu"),
        layers.GaussianNoise(0.1),
        layers.Dense(4),
    ]
)
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
model.compile(keras.optimizers.Adam(0.003), loss, jit_compile=False)
model.fit(x, y, epochs=4, validation_split=0.25, verbose=0)
model.predict(x[:8], verbose=0)
print("XLA is", "on" if model.jit_compile else "off")
