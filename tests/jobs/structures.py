"""Short jobs whose settings and graphs the probe has to get right."""

import gc

import keras
import numpy as np
import tensorflow as tf
from loops import X, Y, dataset, keras2, model


class Slow(keras.metrics.Mean):
    def update_state(self, wanted, given, sample_weight=None):
        super().update_state(tf.map_fn(tf.reduce_sum, given))  # metric


def inside():
    table = keras.layers.Embedding(20_000, 8, name="items", embeddings_regularizer="l2")  # table
    net = keras.Sequential([keras.Input((4,), dtype="int32"), table, keras.layers.Flatten(), keras.layers.Dense(1)])
    net.compile("adam", "mse", metrics=[Slow()], steps_per_execution=2)
    hears = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: None)
    net.fit(dataset().cache().take(9).repeat(), steps_per_epoch=20, epochs=2, callbacks=[hears], verbose=0)


def recurrent(library=keras):
    layers = library.layers
    rnns = [
        layers.LSTM(4, recurrent_dropout=0.25, return_sequences=True, name="dropping"),
        layers.GRU(4, activation="relu", return_sequences=True, name="relu"),
        layers.LSTM(4, dropout=0.25, name="plain"),
    ]
    turn = layers.RandomRotation(0.1, name="turn")
    front = [library.Input((4,)), layers.Reshape((2, 2, 1)), turn, layers.Reshape((2, 2))]
    net = library.Sequential([*front, *rnns, layers.Dense(1)])
    net.compile("sgd", "mse")
    net.fit(X, Y, verbose=0)


def recurrent_on_keras2():
    recurrent(keras2())


def sequence_on_keras2():
    class Batches(keras2().utils.Sequence):
        def __init__(self):
            self.x, self.batch_size = X, 10

        def __len__(self):
            return 4

        def __getitem__(self, index):
            return X, Y

    keras2().mixed_precision.set_global_policy("float64")
    model(keras2(), run_eagerly=True).fit(Batches(), workers=2, verbose=0)


def _in_turn(widths):
    for width in widths:
        net = keras.Sequential([keras.Input((4,)), keras.layers.Dense(width), keras.layers.Dense(1)])
        net.compile("sgd", "mse")
        net.fit(X, Y, batch_size=10, verbose=0)


def sweep():
    _in_turn([1, 2, 3])


def folds():
    _in_turn([2, 2, 2])


def compiled_in_turns():
    nets = [keras.Sequential([keras.Input((4,)), keras.layers.Dense(width), keras.layers.Dense(1)]) for width in (1, 2)]
    for net in nets * 2:
        net.compile("sgd", "mse")
        net.train_on_batch(X, Y)


def logged_gradient():
    weights = tf.Variable(tf.ones((4, 1)))

    @tf.function
    def train(x):
        with tf.GradientTape(persistent=True) as tape:
            state = x @ weights
            for _ in range(20):
                state = tf.tanh(state)  # unrolled
            loss, spread = tf.reduce_mean(state), tf.reduce_sum(tf.sin(x @ weights))
        weights.assign_sub(tape.gradient(loss, weights))
        return tape.gradient(spread, weights)

    for _ in range(3):
        train(X)


def growing():
    v1 = tf.compat.v1
    v1.disable_eager_execution()
    rate = v1.Variable(1.0)
    train = v1.train.GradientDescentOptimizer(0.1).minimize(rate * rate)
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        for step in range(20):
            session.run(v1.assign(rate, np.float32(step)))  # grows
            session.run(train)


def sessions():
    v1 = tf.compat.v1
    v1.disable_eager_execution()
    rate = v1.Variable(1.0)
    start, train = v1.global_variables_initializer(), v1.train.GradientDescentOptimizer(0.1).minimize(rate * rate)
    for _ in range(5):
        with v1.Session() as session:
            session.run(start)
            for _ in range(4):
                session.run(train)


def functions_in_turn():
    weights = tf.Variable(tf.ones((4, 1)))

    def make():
        return tf.function(lambda x: weights.assign_sub(tf.gradients(x @ weights, weights)[0]))

    for _ in range(6):
        make()(X)
        gc.collect()


def pairs_of_padded():
    net = keras.Sequential([keras.Input((40,), dtype="int32"), keras.layers.Embedding(9, 4), keras.layers.Flatten()])
    net.compile("sgd", lambda _, v: tf.reduce_sum(tf.square(v[:, None] - v[None]), -1))  # pairs
    net.fit(np.tri(10, 40, dtype="int32"), np.ones((10, 1)), verbose=0)


def one_hot_and_inner_xla():
    weights, squash = tf.Variable(tf.ones((50, 1))), tf.function(tf.tanh, jit_compile=True)

    @tf.function
    def train(ids):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.reshape(tf.one_hot(ids, 50), (-1, 50)) @ weights)
        weights.assign_sub(squash(tape.gradient(loss, weights)))

    for _ in range(3):
        train(np.ones((2, 3), "int32"))
