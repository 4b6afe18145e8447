"""A seeded Keras job for the attach and daemon benchmarks.

It trains for STEPS steps, or until stdin has a line, then prints a digest of every loss and each step's time.
"""

import hashlib
import json
import select
import signal
import sys
import time

import keras
import numpy as np

steps, width = int(sys.argv[1]), int(sys.argv[2])
keras.utils.set_random_seed(0)
x = np.random.default_rng(0).normal(size=(64 * 200, 32)).astype("float32")
model = keras.Sequential(
    [keras.Input((32,)), *(keras.layers.Dense(width, "relu") for _ in range(2)), keras.layers.Dense(1)]
)
model.compile("adam", "mse")
digest, times, signals = hashlib.sha256(), [], []
signal.signal(signal.SIGUSR1, lambda *_: signals.append(1))


class Log(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        digest.update(np.float64(logs["loss"]).tobytes())
        times.append(time.time())
        if len(times) == min(steps, 20):
            print("training", flush=True)
        if len(times) == steps or select.select([sys.stdin], [], [], 0)[0]:
            self.model.stop_training = True


model.fit(x, x[:, :1], batch_size=64, epochs=10**6, shuffle=False, verbose=0, callbacks=[Log()])
signal.signal(signal.SIGUSR1, signal.SIG_IGN)
print(json.dumps({"losses": digest.hexdigest(), "times": times, "signals": len(signals)}))
