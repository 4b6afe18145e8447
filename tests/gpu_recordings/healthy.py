import keras
import numpy as np

rng = np.random.default_rng(0)
x = rng.random((256 * 20, 64, 64, 3), dtype="float32")
y = rng.integers(10, size=len(x))
layers = [keras.layers.Conv2D(256, 3, padding="same", activation="relu") for _ in range(6)]
model = keras.Sequential(
    [keras.Input((64, 64, 3)), *layers, keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(10)]
)
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
model.fit(x, y, batch_size=256, epochs=8, verbose=2)
