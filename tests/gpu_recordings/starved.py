import keras
import numpy as np

rng = np.random.default_rng(0)
images = rng.random((128 * 30, 64, 64, 3), dtype="float32")
labels = rng.integers(10, size=len(images))


class Spectra(keras.utils.PyDataset):
    def __len__(self):
        return len(images) // 128

    def __getitem__(self, index):
        rows = slice(index * 128, (index + 1) * 128)
        spectrum = np.abs(np.fft.fft2(images[rows].astype("float64"), axes=(1, 2)))
        return np.log1p(spectrum).astype("float32"), labels[rows]


layers = [keras.layers.Conv2D(32, 3, activation="relu") for _ in range(2)]
model = keras.Sequential(
    [keras.Input((64, 64, 3)), *layers, keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(10)]
)
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
model.fit(Spectra(), epochs=12, verbose=2)
model.save("spectra.keras")
