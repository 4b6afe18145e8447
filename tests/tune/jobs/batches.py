"""A fit on a PyDataset whose batches all differ."""

import keras
import numpy as np

x = np.random.default_rng(0).normal(size=(12, 8, 4)).astype("float32")


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return len(x)

    def __getitem__(self, index):
        return x[index], x[index].sum(axis=1) + index


model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile("adam", "mse")
model.fit(Batches(), epochs=3, shuffle=True, verbose=0)
