"""Eager steps as people write them, each with what makes it more than a decorator's work.

Run as a module, it runs each before and after its edit, and prints what both learnt and printed.
"""

import contextlib
import io
import json
import sys
import tempfile
import textwrap
import traceback
from pathlib import Path

PRELUDE = """from tensorflow import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
x, y = rng.random((64, 4), dtype="float32"), rng.random((64, 2), dtype="float32")
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8, "tanh"), keras.layers.Dense(2)])
target = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8, "tanh"), keras.layers.Dense(2)])
optimizer = keras.optimizers.Adam(0.01)
"""
UPDATE = "optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables))"
STEPS = {
    "prints and appends": """
        losses = []
        for step in range(30):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(x) - y) ** 2)
                losses.append(loss.numpy())
            if step % 10 == 0:
                print(step, f"{np.mean(losses):.3f}")
            UPDATE
    """,
    "draws and slices": """
        for step in range(30):
            with tf.GradientTape() as tape:
                noise = np.random.normal(size=(8, 2))
                loss = tf.reduce_mean((model(x[step : step + 8]) - y[step : step + 8] + noise) ** 2)
            UPDATE
    """,
    "an agent's method": """
        class Agent:
            def __init__(self):
                self.action, self.gamma = 0, 0.9

            def learn(self, state, reward, done):
                state = tf.convert_to_tensor([state])
                with tf.GradientTape() as tape:
                    value = tf.reduce_sum(model(state) * tf.one_hot(self.action, 2))
                    loss = (reward + self.gamma * value * (1 - int(done)) - value) ** 2
                UPDATE
                self.last = float(loss)

        agent = Agent()
        for step in range(30):
            agent.action = int(rng.integers(2))
            agent.learn(x[step], float(rng.random()), step % 7 == 0)
        print(f"{agent.last:.3f}")
    """,
    "targets in numpy": """
        for step in range(30):
            rows = rng.integers(64, size=16)
            with tf.GradientTape() as tape:
                wanted = target(x[rows]).numpy()
                wanted[:, 0] = np.maximum(wanted[:, 0], y[rows, 0])
                loss = tf.reduce_mean((model(x[rows]) - wanted) ** 2)
            UPDATE
    """,
    "numpy as a stop to the gradient": """
        for step in range(30):
            with tf.GradientTape() as tape:
                out = model(x)
                loss = tf.reduce_mean((out - y) ** 2 * out.numpy())
            UPDATE
    """,
    "episodes of any length": """
        def learn(states, returns):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(model(np.vstack(states))[:, 0] * returns)
            UPDATE

        for episode in range(30):
            learn(list(x[: episode + 10]), [float(each) for each in y[: episode + 10, 0]])
    """,
    "a value that each step hands to the next": """
        for epoch in range(3):
            state = tf.zeros((64, 2))
            for step in range(10):
                with tf.GradientTape(persistent=True) as tape:
                    state = 0.5 * state + model(x)
                    loss = tf.reduce_mean((state - y) ** 2)
                UPDATE
                del tape
    """,
    "variables in a list": """
        def train():
            variables = model.trainable_variables
            for step in range(30):
                with tf.GradientTape() as tape:
                    loss = tf.reduce_mean((model(x) - y) ** 2)
                optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables))

        train()
    """,
    "a target that is copied": """
        for step in range(30):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(x) - y - 0.5 * target(x)) ** 2)
            UPDATE
            target.set_weights(model.get_weights())
    """,
    "a target that is blended": """
        def blend(share):
            old, new = target.get_weights(), model.get_weights()
            for index in range(len(old)):
                old[index] = share * new[index] + (1 - share) * old[index]
            target.set_weights(old)

        for step in range(30):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(x) - y - 0.5 * target(x)) ** 2)
            UPDATE
            blend(0.5 / (step + 1))
    """,
}


def source_of(body):
    return PRELUDE + textwrap.dedent(body).replace("UPDATE", UPDATE)


def outcome_of(path, **names):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(path.read_text(), str(path), "exec"), names)
    weights = [
        float(each) for name in ("model", "target") for array in names[name].get_weights() for each in array.flat
    ]
    return {"weights": weights, "printed": printed.getvalue()}


def main():
    from unittest.mock import patch

    import tensorflow as tf
    from tensorflow import keras

    from tfscope.analyzers.facts.survey import SeenValue
    from tfscope.analyzers.rules.edits import CompileStep, CompileWeightCopy
    from tfscope.assumptions.judge import SourceJudge
    from tfscope.collectors.trial.seen_values import SeenValues
    from tfscope.editing.apply import apply_edits
    from tfscope.recording.notes import CallPlace

    def watched(owner, name, edit, seen):
        original = getattr(owner, name)

        @tf.autograph.experimental.do_not_convert
        def method(*args):
            frame = next(
                each for each, _ in traceback.walk_stack(sys._getframe()) if sys.argv[1] in each.f_code.co_filename
            )
            seen.setdefault((edit, frame.f_lineno, tf.executing_eagerly()), []).append(frame)
            values.setdefault((edit, frame.f_lineno), SeenValues()).note(frame)
            return original(*args)

        return patch.object(owner, name, method)

    found = {}
    for number, (name, body) in enumerate(STEPS.items()):
        path = Path(tempfile.mkdtemp(dir=sys.argv[1]), f"train_{number}.py")
        path.write_text(source_of(body))
        calls, values = {}, {}
        updates = watched(keras.optimizers.Adam, "apply_gradients", CompileStep, calls)
        with updates, watched(keras.Sequential, "set_weights", CompileWeightCopy, calls):
            before = outcome_of(path)
            edits = [
                edit(CallPlace(str(path), line), tuple(SeenValue(**each) for each in seen.describe()))
                for (edit, line), seen in values.items()
            ]
            edited = apply_edits(edits, SourceJudge({str(path): path.read_text()}.get, [str(path)]))
            path = path.with_stem(f"edited_{number}")
            path.write_bytes(*edited.files.values())
            calls.clear()
            after = outcome_of(path)
        in_python = sum(map(len, calls.values()))
        assert "get_weights" not in path.read_text()
        found[name] = {"before": before, "after": after, "answer": edited.verdict.answer, "in_python": in_python}
    print(json.dumps(found))


if __name__ == "__main__":
    main()
