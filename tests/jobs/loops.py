"""Training loops in the shapes that people write. `expect` gives each one's steps, epochs, evaluation and batch."""

import contextlib
import os
import tempfile
import threading

import numpy as np
import tensorflow as tf

X, Y = np.ones((100, 4), "float32"), np.ones((100, 1), "float32")


def expect(steps, epochs, evaluated=0, batch=10):
    """Read from this file's syntax by `tests.recorded.expected_loops`, since the tests import no TensorFlow."""
    return lambda job: job


def model(keras=None, **options):
    keras = keras or tf.keras
    made = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    made.compile("sgd", "mse", **options)
    return made


def keras2():
    try:
        import tf_keras
    except ImportError:
        return tf.keras
    return tf_keras


def dataset():
    return tf.data.Dataset.from_tensor_slices((X, Y)).batch(10)


def unknown_length():
    return dataset().filter(lambda x, y: True)


def steps():
    weights = tf.Variable(tf.ones((4, 1)))

    def train(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((x @ weights - y) ** 2)
        weights.assign_sub(0.01 * tape.gradient(loss, weights))
        return loss

    def score(x, y):
        return tf.reduce_mean((x @ weights - y) ** 2)

    return tf.function(train), tf.function(score), train


@expect(30, 3, 3 * 5 + 4 + 2)
def fit():
    net = model()
    net.fit(X, Y, batch_size=10, epochs=3, validation_data=(X[:50], Y[:50]), verbose=0)
    net.evaluate(X, Y, batch_size=25, verbose=0)
    net.predict(X, batch_size=50, verbose=0)


@expect(30, 3, 3 * 5 + 2)
def fit_keras2():
    net = model(keras2())
    net.fit(X, Y, batch_size=10, epochs=3, validation_data=(X[:50], Y[:50]), verbose=0)
    net.predict(X, batch_size=50, verbose=0)


@expect(20, 2)
def steps_per_execution():
    model(steps_per_execution=4).fit(dataset(), epochs=2, verbose=0)


@expect(20, 2)
def steps_per_execution_keras2():
    model(keras2(), steps_per_execution=4).fit(dataset(), epochs=2, verbose=0)


@expect(30, 3)
def steps_per_execution_of_unknown_length():
    model(steps_per_execution=4).fit(unknown_length(), epochs=3, verbose=0)


@expect(20, 2, 2 * 10)
def steps_per_execution_with_validation():
    model(steps_per_execution=5).fit(X, Y, batch_size=10, epochs=2, validation_data=(X, Y), verbose=0)


@expect(20, 2)
def unknown_length_keras2():
    model(keras2()).fit(unknown_length(), epochs=2, verbose=0)


@expect(20, 2)
def fit_eagerly():
    model(run_eagerly=True).fit(dataset(), epochs=2, verbose=0)


@expect(30, 3)
def fit_in_a_loop():
    net = model()
    for _ in range(3):
        net.fit(dataset(), verbose=0)


def _on_batch(net):
    for _epoch in range(3):
        for start in range(0, 100, 10):
            net.train_on_batch(X[start : start + 10], Y[start : start + 10])
        for start in range(0, 20, 10):
            net.test_on_batch(X[start : start + 10], Y[start : start + 10])


@expect(30, 3, 6)
def on_batch():
    _on_batch(model())


@expect(30, 3, 6)
def on_batch_keras2():
    _on_batch(model(keras2()))


@expect(30, 3, 6)
def function_over_dataset():
    train, score, _ = steps()
    for _ in range(3):
        for x, y in dataset():
            train(x, y)
        for x, y in dataset().take(2):
            float(score(x, y))


@expect(603, 3, 9)
def long_with_exceptions():
    """Long enough for its calls to become habits, which a short batch, a retrace and a call on another line break."""
    train, score, _ = steps()
    data = tf.data.Dataset.from_tensor_slices((np.ones((2005, 4), "float32"), np.ones((2005, 1), "float32"))).batch(10)
    describe = tf.function(lambda x, name: tf.reduce_sum(x))
    for epoch in range(3):
        for index, (x, y) in enumerate(data):
            train(x, y)
            describe(x, "late" if (epoch, index) >= (1, 150) else "early")
            if index == 120:
                describe(x, "early")  # another line
        for x, y in dataset().take(3):
            float(score(x, y))


@expect(30, 3)
def eager():
    net = model()
    for _epoch in range(3):
        for x, y in dataset():
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((net(x) - y) ** 2)
            net.optimizer.apply_gradients(zip(tape.gradient(loss, net.trainable_variables), net.trainable_variables))


@expect(20, 2, batch=None)
def eager_without_keras():
    train = steps()[2]
    for _epoch in range(2):
        for start in range(0, 100, 10):
            train(tf.constant(X[start : start + 10]), Y[start : start + 10])


@expect(24, 2)
def gan():
    generator, discriminator = model(), model()
    for _epoch in range(2):
        for _step in range(12):
            fake = generator.predict(X[:10], verbose=0)
            discriminator.train_on_batch(X[:10], Y[:10])
            discriminator.train_on_batch(X[:10], fake)
            generator.train_on_batch(X[:10], Y[:10])


@expect(24, 2)
def on_batch_in_graph_mode():
    tf.compat.v1.disable_eager_execution()
    net = model(keras2())
    for _epoch in range(2):
        for _step in range(12):
            net.train_on_batch(X[:10], Y[:10])


@expect(30, 3, 3 * 5)
def fit_in_graph_mode():
    tf.compat.v1.disable_eager_execution()
    model(keras2()).fit(X, Y, batch_size=10, epochs=3, validation_data=(X[:50], Y[:50]), verbose=0)


@expect(21, 3)
def critic_loop():
    critic, generator = steps()[0], model()
    for _epoch in range(3):
        for _step in range(7):
            for _ in range(5):
                critic(X[:10], Y[:10])
            generator.train_on_batch(X[:10], Y[:10])


@expect(6, 0)
def rollout_then_update():
    train, score, _ = steps()
    for _ in range(6):
        for row in range(20):
            score(X[row : row + 1], Y[:1])
        train(X[:10], Y[:10])


@expect(60, 3)
def rollout_then_minibatches():
    train, score, _ = steps()
    for _ in range(3):
        for row in range(20):
            score(X[row : row + 1], Y[:1])
        for _ in range(20):
            train(X[:10], Y[:10])


@expect(30, 3, 2 * 2)  # so few steps before any training count as start-up
def validation_before_each_epoch():
    train, score, _ = steps()
    for _ in range(3):
        for x, y in dataset().take(2):
            score(x, y)
        for x, y in dataset():
            train(x, y)


@expect(50, 0, 2 * 4)
def flat_loop_that_evaluates_now_and_then():
    train, score, _ = steps()
    batches, step = iter(dataset().repeat()), 0
    while step < 50:
        train(*next(batches))
        step += 1
        if step % 20 == 0:
            for x, y in dataset().take(4):
                score(x, y)


@expect(30, 3)
def iterator_restarts():
    train = steps()[0]
    batches = iter(dataset())
    for _ in range(30):
        try:
            x, y = next(batches)
        except StopIteration:
            batches = iter(dataset())
            x, y = next(batches)
        train(x, y)


@expect(30, 3)
def flat_loop_that_counts_its_epochs():
    train, epoch, step_in_epoch = steps()[0], 0, 0
    for x, y in dataset().repeat(3):
        train(x, y)
        step_in_epoch += 1
        if step_in_epoch == 10:
            step_in_epoch = 0
            epoch += 1


@expect(30, 0, batch=None)
def graphs_of_changing_size():
    """Most of its inputs have a row for each node, which is no batch size."""
    train = steps()[2]
    signature = [tf.TensorSpec((None, 4)), tf.TensorSpec((None,), tf.int32), tf.TensorSpec((10, 1))]
    pooled = tf.function(lambda x, owner, y: train(tf.math.unsorted_segment_sum(x, owner, 10), y), signature)
    for nodes in [*range(20, 48), 60, 60]:
        pooled(X[:nodes], np.arange(nodes, dtype="int32") % 10, Y[:10])


@expect(40, 4)
def epoch_in_a_function_with_while():
    train = steps()[0]

    def one_epoch():
        return [train(x, y) for x, y in zip(np.split(X, 10), np.split(Y, 10))]

    done = 0
    while done < 4:
        one_epoch()
        done += 1


@expect(40, 2)
def shards_inside_epochs():
    train = steps()[0]
    for _epoch in range(2):
        for _shard in ("a", "b"):
            for x, y in dataset():
                train(x, y)


@expect(20, 2)
def in_a_thread():
    thread = threading.Thread(target=lambda: model().fit(dataset(), epochs=2, verbose=0))
    thread.start()
    thread.join()


@expect(20, 2)
def mirrored():
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        net = model()
    net.fit(dataset(), epochs=2, verbose=0)


def _graph(x, y):
    v1 = tf.compat.v1
    loss = tf.reduce_mean((x @ v1.get_variable("w", (4, 1)) - y) ** 2)
    return loss, v1.train.GradientDescentOptimizer(0.01).minimize(loss, v1.train.get_or_create_global_step())


@expect(30, 3, 3)
def session_with_feeds():
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x, y = v1.placeholder("float32", (None, 4)), v1.placeholder("float32", (None, 1))
        loss, train = _graph(x, y)
        session.run(v1.global_variables_initializer())
        for _epoch in range(3):
            for start in range(0, 100, 10):
                session.run([train, loss] if start == 50 else train, {x: X[start : start + 10], y: Y[:10]})
            session.run(loss, {x: X, y: Y})


@expect(30, 3)
def session_until_out_of_range():
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        batches = v1.data.make_initializable_iterator(dataset())
        train = _graph(*batches.get_next())[1]
        session.run(v1.global_variables_initializer())
        for _ in range(3):
            session.run(batches.initializer)
            with contextlib.suppress(tf.errors.OutOfRangeError):
                while True:
                    session.run(train)


@expect(25, 0)
def monitored_session():
    v1 = tf.compat.v1
    with tf.Graph().as_default(), tempfile.TemporaryDirectory() as directory:
        train = _graph(*v1.data.make_one_shot_iterator(dataset().repeat()).get_next())[1]
        with v1.train.MonitoredTrainingSession(
            checkpoint_dir=directory, hooks=[v1.train.StopAtStepHook(25)]
        ) as session:
            while not session.should_stop():
                session.run(train)


@expect(25, 0, 3)
def estimator():
    def build(features, labels, mode):
        loss, train = _graph(features, labels)
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train)

    with tempfile.TemporaryDirectory() as directory:
        made = tf.estimator.Estimator(build, directory)
        made.train(lambda: dataset().repeat(), steps=25)
        made.evaluate(dataset, steps=3)


@expect(6, 2, 4, batch=20)
def marked_by_hand():
    import tfscope

    train, score, _ = steps()
    for _ in range(2):
        with tfscope.epoch():
            for number in range(6):
                if number % 2 == 0:
                    tfscope.step(batch_size=20)
                train(X[:10], Y[:10])
            with tfscope.phase("eval"):
                for _ in range(2):
                    with tfscope.step():
                        score(X, Y)


@expect(60, 2)
def own_profiler():
    """Its batches are those that tfscope's first window is open for."""
    with tempfile.TemporaryDirectory() as directory:
        board = keras2().callbacks.TensorBoard(directory, profile_batch=(13, 15))
        model(keras2()).fit(dataset().repeat(3), epochs=2, callbacks=[board], verbose=0)
        traces = [name for _, _, names in os.walk(directory) for name in names if name.endswith(".xplane.pb")]
        assert traces, "the job's own profile was not written"
