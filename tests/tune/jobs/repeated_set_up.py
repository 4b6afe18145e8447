"""A classifier of many classes that is compiled in each round, and loads its teacher in each too."""

import numpy as np
from tensorflow import keras

rng = np.random.default_rng(0)
x = rng.random((96, 4), dtype="float32")
y = keras.utils.to_categorical(rng.integers(300, size=96), 300)
teacher = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4)])
teacher.save("teacher.keras")
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(300, "softmax")])
optimizer = keras.optimizers.Adam()
for _ in range(4):
    features = keras.models.load_model("teacher.keras").predict(x, verbose=0)
    model.compile(optimizer, "categorical_crossentropy", metrics=["accuracy", "categorical_accuracy"])
    model.fit(features, y, batch_size=8, validation_data=(features, y), shuffle=False, verbose=0)
