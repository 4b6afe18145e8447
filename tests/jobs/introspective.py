"""A job that looks at itself in every way that a probe could change. It answers each line of stdin with one of JSON."""

import copy
import gc
import hashlib
import inspect
import json
import os
import pickle
import random
import signal
import sys
import threading
import time
import traceback
import warnings
import weakref
from unittest import mock

import cloudpickle
import keras
import numpy as np
import tensorflow as tf
import tf_keras

X = np.arange(160, dtype="float32").reshape(40, 4) / 160
BEHAVIOURS = []
MOCKED = {"builtins.open": open, "json.dumps": json.dumps, "time.sleep": time.sleep}


def behaviour(function):
    BEHAVIOURS.append(function)


def stepper():
    weight = tf.Variable(tf.ones((4, 1)))

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((x @ weight) ** 2)
        weight.assign_sub(0.01 * tape.gradient(loss, weight))
        return loss

    return step


@behaviour
def mixins():
    found = []
    for package in (keras, tf_keras):

        class Tripling(package.layers.Layer):
            def __call__(self, *args, **kwargs):
                return 3 * super().__call__(*args, **kwargs)

        class Net(package.Model, Tripling):
            def call(self, x):
                return x + 1

        found.append(float(Net()(tf.ones(1))[0]))
    return found


@behaviour
def pickling():
    class Net(keras.Model):
        forward = keras.Model.__call__

        def call(self, x):
            return x * 2

    sent = cloudpickle.loads(cloudpickle.dumps(Net))
    return [float(sent().forward(tf.ones(1))[0]), sorted(vars(copy.copy(tf.data.Dataset.range(3))))]


@behaviour
def variables_of_a_frame(rate=0.5):
    settings, step, alive = locals(), stepper(), []
    sys.settrace(lambda *_: None)
    for epoch in range(3):  # noqa: B007 - a counter for the probe to read
        batch = X.copy()
        watched = weakref.ref(batch)
        step(tf.constant(batch))
        del batch
        alive.append(watched() is not None)
    sys.settrace(None)
    return [sorted(settings), alive]


@behaviour
def lifetimes():
    events = []

    def rows():
        try:
            yield from range(9)
        finally:
            events.append("closed")

    step, batch = tf.function(stepper()), tf.constant(X)
    step(batch)
    batches = iter(tf.data.Dataset.from_generator(rows, output_signature=tf.TensorSpec((), tf.int32)))
    next(batches)
    gc.disable()
    for name, value in (("iterator", batches), ("batch", batch)):
        weakref.finalize(value, events.append, name)
    step(batch)
    del batches, batch, value
    gc.enable()
    return [*events, hasattr(tf.data.Iterator, "__del__")]


@behaviour
def calls_of_the_jobs_own_code():
    calls = []

    class Batches(keras.utils.PyDataset):
        def __len__(self):
            calls.append("len")
            return 3

        def __getitem__(self, index):
            return X, X[:, :1]

        def __getattr__(self, name):
            calls.append(name)
            raise AttributeError(name)

    class Feed(list):
        def __iter__(self):
            calls.append("feed")
            return super().__iter__()

    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(Batches(), epochs=2, verbose=0)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x, weight = tf.compat.v1.placeholder("float32", [2]), tf.Variable(1.0)
        update = tf.compat.v1.train.GradientDescentOptimizer(0.1).minimize(weight * x[0])
        session.run(weight.initializer)
        for _ in range(3):
            session.run(update, {x: Feed([1, 2])})
    return calls


@behaviour
def frames():
    try:
        next(iter(tf.data.Dataset.from_tensors("x").map(tf.strings.to_number)))
    except tf.errors.InvalidArgumentError as error:
        raised = [(frame.name, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]

    class Warns(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            warnings.warn("here", stacklevel=3)

    with warnings.catch_warnings(record=True) as caught:
        keras.callbacks.CallbackList([Warns()]).on_epoch_end(0)
    return [raised, os.path.basename(caught[0].filename)]


@behaviour
def signal_while_an_iterator_is_dropped():
    reading, leaving = threading.Event(), threading.Event()

    def read(index):
        if index == 1:
            reading.set()
            leaving.wait()
            time.sleep(0.2)
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.1)
        return index

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    batches = iter(tf.data.Dataset.range(2).map(lambda i: tf.numpy_function(read, [i], tf.int64)).prefetch(1))
    next(batches)
    reading.wait()
    try:
        leaving.set()
        del batches
        time.sleep(3)
    except SystemExit as stop:
        return stop.code


@behaviour
def mocks():
    step = tf.function(stepper())
    step(X)
    spies = [mock.patch(name, wraps=real) for name, real in MOCKED.items()]
    with spies[0] as opened, spies[1] as dumped, spies[2] as slept:
        until = time.monotonic() + 0.5
        while time.monotonic() < until:
            step(X)
    return opened.call_count, dumped.call_count, slept.call_count


@behaviour
def threads():
    return [thread.name for thread in threading.enumerate() if not thread.name.startswith("Dummy")]


@behaviour
def weights():
    keras.utils.set_random_seed(3)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dropout(0.2), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    model.fit(X, X[:, :1], batch_size=2, epochs=2, verbose=0)
    return hashlib.sha256(model.get_weights()[0].tobytes()).hexdigest()


def behaviours():
    return {function.__name__: function() for function in BEHAVIOURS}


def owners():
    names = [name for name in sorted(sys.modules) if name.startswith(("tensorflow.", "keras.", "tf_keras."))]
    for name in names:
        yield name, sys.modules[name]
        for key, value in list(vars(sys.modules[name]).items()):
            if issubclass(type(value), type) and value.__module__ == name:
                yield f"{name}:{key}", value


def members():
    """Every function and class of TensorFlow and Keras, and the code of each function, beneath its decorators too."""
    found = {}
    for path, owner in owners():
        for name, value in list(vars(owner).items()):
            if issubclass(type(value), type):
                found[path, name, 0] = value, None
            depth = 0
            while type(value) is type(members):
                found[path, name, depth] = value, value.__code__
                value, depth = vars(value).get("__wrapped__"), depth + 1
    return found


def member_names():
    return list(PRISTINE)


def changed():
    """The members that are other objects than at the start, and those that run other code."""
    now, known = members(), {path for path, _, _ in PRISTINE}
    replaced = [key for key in now if key[0] in known and now[key][0] is not PRISTINE.get(key, [None])[0]]
    return {"replaced": replaced, "recoded": [key for key in PRISTINE if now[key][1] is not PRISTINE[key][1]]}


def facts(hooked):
    """How these members look to the job."""
    found, by_path = {}, dict(owners())
    for path, name in hooked:
        owner = by_path[path]
        function = getattr(owner, name)
        heirs = owner.__subclasses__() if isinstance(owner, type) else []
        found[f"{path}.{name}"] = [
            [repr(inspect.getfullargspec(function)[:3]), list(inspect.signature(function).parameters)],
            [sorted(vars(function)), function.__doc__, function.__qualname__, inspect.getsource(function)],
            [pickle.dumps(function).hex(), pickle.loads(pickle.dumps(function)) is function],
            sorted(
                (heir.__qualname__, getattr(heir, name).__qualname__) for heir in heirs if "<" not in heir.__qualname__
            ),
        ]
    return found


class Preempted(Exception):
    pass


def interruptions(count):
    """A handler raises at random moments of a training loop. Says how many of its exceptions never arrived.

    Deep inside TensorFlow an exception can crash the bare job, so there the handler waits for another moment.
    """
    chance, fired, tally = random.Random(0), [], {"lost": 0, "in_probe": 0}
    step, data = tf.function(stepper()), tf.data.Dataset.from_tensors(X).repeat()
    batches = iter(data)
    step(next(batches))

    def handler(number, frame):
        in_probe = any("<tfscope/" in each.f_code.co_filename for each, _ in traceback.walk_stack(frame))
        names = {frame.f_code.co_name, frame.f_back.f_code.co_name}
        if not (
            in_probe or names & {"interruptions", "__next__", "__float__"} or names == {"__call__", "error_handler"}
        ):
            return signal.setitimer(signal.ITIMER_REAL, chance.uniform(3e-5, 2e-4))
        del number, frame
        fired.append(in_probe)
        raise chance.choice([Preempted, ValueError, KeyError, OSError, TimeoutError, KeyboardInterrupt])

    signal.signal(signal.SIGALRM, handler)
    for _ in range(count):
        try:
            signal.setitimer(signal.ITIMER_REAL, chance.uniform(2e-5, 1e-3))
            while not fired:
                float(step(next(batches)))
            tally["lost"] += 1
        except BaseException:
            pass
        tally["in_probe"] += fired.pop()
    return tally


def train(steps):
    step = tf.function(stepper())
    for _ in range(steps):
        step(X[:7])


PRISTINE = members()
print(os.getpid(), flush=True)
for line in sys.stdin:
    name, *arguments = json.loads(line)
    print(json.dumps(globals()[name](*arguments)), flush=True)
