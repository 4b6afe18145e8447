"""A fit whose pipeline adds noise."""

import keras
import numpy as np
import tensorflow as tf

x = np.random.rand(64, 8).astype("float32")
data = tf.data.Dataset.from_tensor_slices((x, x.sum(1))).map(lambda x, y: (x + tf.random.normal([8], 0, 0.1), y))
model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(data.batch(8), epochs=3, verbose=0, shuffle=False)
