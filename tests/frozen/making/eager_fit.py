import keras
import numpy as np

model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(8), keras.layers.Dense(1)])
model.compile("sgd", "mse", run_eagerly=True)
model.fit(np.ones((3200, 8)), np.ones((3200, 1)), verbose=0)
