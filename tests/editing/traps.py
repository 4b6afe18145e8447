"""Jobs in which an edit looks right for the first steps, and could change what is learnt or printed later.

A comment that names an edit marks the line where it is asked for.
Run as a module, it runs each job before and after its edit, unless the edit is refused.
"""

import ast
import contextlib
import dataclasses
import json
import re
import sys
from pathlib import Path

from tests.editing.steps import outcome_of, source_of

LOSS = "tf.reduce_mean((model(x) - y) ** 2)"
EDITED_CALLS = re.compile(r"(apply_gradients|assign|predict|evaluate|fit|compile|model)$")
TRAPS = {
    "an array that is changed through another name": """
        shares = np.ones(2, "float32")
        alias = shares
        for step in range(20):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(x) - y) ** 2 * shares)
            UPDATE  # CompileStep
            if step == 12:
                alias *= np.float32([5, 0.1])
    """,
    "a count that outgrows 32 bits": """
        tokens = 0
        for step in range(20):
            tokens += 10**8
            with tf.GradientTape() as tape:
                loss = LOSS + tf.cast(tokens * 2, tf.float32) * 1e-9 * tf.reduce_mean(model(x))
            UPDATE  # CompileStep
    """,
    "a head whose weight falls to zero": """
        for step in range(20):
            weight = max(0.0, 1 - step / 12)
            with tf.GradientTape() as tape:
                loss = LOSS
                if weight > 0:
                    loss += weight * tf.reduce_mean(target(x) ** 2)
            variables = model.trainable_variables + target.trainable_variables
            optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables))  # CompileStep
    """,
    "an append that raises": """
        class Losses(list):
            def append(self, value):
                if len(self) == 12:
                    self.clear()
                    raise ArithmeticError
                super().append(value)

        losses = Losses()
        for step in range(20):
            try:
                with tf.GradientTape() as tape:
                    loss = LOSS
                losses.append(float(loss))
                UPDATE  # CompileStep
            except ArithmeticError:
                print("skipped")
    """,
    "a lookup that fails before the update": """
        for step in range(20):
            try:
                with tf.GradientTape() as tape:
                    loss = LOSS
                print(f"{float(loss) / (step - 12):.2f}")
                UPDATE  # CompileStep
            except Exception:
                print("skipped")
    """,
    "a log that reads the weights before the update": """
        class Log:
            def __init__(self, watched):
                self.watched = watched

            def add(self, step, loss):
                if step > 12:
                    print(f"{float(loss):.2f} {float(tf.reduce_sum(self.watched[0])):.3f}")

        log = Log(model.weights)
        for step in range(20):
            with tf.GradientTape() as tape:
                loss = LOSS
            log.add(step, loss)
            UPDATE  # CompileStep
    """,
    "a function that reads the step's variable": """
        def train():
            def show():
                print(f"{float(tf.reduce_sum(codes)):.2f}")

            codes = tf.zeros(2)
            for step in range(20):
                with tf.GradientTape() as tape:
                    codes = model(x)
                    loss = tf.reduce_mean((codes - y) ** 2)
                UPDATE  # CompileStep
                if step > 12:
                    show()

        train()
    """,
    "a global that another function reads": """
        def show():
            print(f"{float(tf.reduce_sum(codes)):.2f}")

        for step in range(20):
            with tf.GradientTape() as tape:
                codes = model(x)
                loss = tf.reduce_mean((codes - y) ** 2)
            UPDATE  # CompileStep
            if step > 12:
                show()
    """,
    "two lists that are joined": """
        def learn(rows, old):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(model(tf.convert_to_tensor(rows + old)) ** 2)
            UPDATE  # CompileStep

        for step in range(20):
            learn(x[:16].tolist(), x[16:32].tolist())
    """,
    "a list that is joined to a result": """
        def learn(earlier):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.stack(earlier + [LOSS]) ** 2)
            UPDATE  # CompileStep

        for step in range(20):
            learn([float(each) for each in rng.random(16)])
    """,
    "a reward that stops being whole": """
        for step in range(20):
            reward = step % 3 if step < 12 else step / 7
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(x) - reward) ** 2)
            UPDATE  # CompileStep
    """,
    "a bonus that is None at first": """
        bonus = None
        for step in range(20):
            with tf.GradientTape() as tape:
                out = model(x)
                loss = tf.reduce_mean((out - y) ** 2) + (0 if bonus is None else bonus * tf.reduce_mean(out))
            UPDATE  # CompileStep
            if step > 12:
                bonus = step / 7
    """,
    "a target that is changed through a view": """
        for step in range(20):
            wanted = y.copy()
            first = wanted[:, 0]
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(x) - wanted) ** 2)
                first[:] = step // 12
                loss += tf.reduce_mean((model(x) - wanted) ** 2)
            UPDATE  # CompileStep
    """,
    "a variable that is assigned between two uses": """
        shift = tf.Variable(0.0)
        for step in range(20):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(x) - y - shift) ** 2)
            if step > 12:
                shift.assign(rng.random())
                print(f"{float(loss):.2f}")
            UPDATE  # CompileStep
    """,
    "a target network with a layer that is frozen later": """
        for step in range(20):
            with tf.GradientTape() as tape:
                loss = LOSS
            UPDATE
            if step == 12:
                model.layers[0].trainable = target.layers[0].trainable = False
            for old, new in zip(target.trainable_weights, model.trainable_weights):
                old.assign(0.9 * old + 0.1 * new)  # CompileWeightCopy
    """,
    "a constraint whose limit falls": """
        class Clip(keras.constraints.Constraint):
            limit = 1.0

            def __call__(self, weights):
                return tf.clip_by_value(weights, -self.limit, self.limit)

        clip = Clip()
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, kernel_constraint=clip)])
        for step in range(20):
            with tf.GradientTape() as tape:
                loss = LOSS
            UPDATE  # CompileUpdate
            if step == 12:
                clip.limit = 0.1
    """,
    "a constraint of Keras's whose limit falls": """
        norm = keras.constraints.MaxNorm(5.0)
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, kernel_constraint=norm)])
        for step in range(20):
            with tf.GradientTape() as tape:
                loss = LOSS
            UPDATE  # CompileUpdate
            if step == 12:
                norm.max_value = 0.1
    """,
    "a constraint that is applied in a lifted step": """
        limits = {"most": 1.0}
        clip = lambda weights: tf.clip_by_value(weights, -limits["most"], limits["most"])
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, kernel_constraint=clip)])
        for step in range(20):
            with tf.GradientTape() as tape:
                loss = LOSS
            UPDATE  # CompileStep
            if step == 12:
                limits["most"] = 0.1
    """,
    "a normalisation that adapts again": """
        scale = keras.layers.Normalization()
        scale.adapt(x)
        model = keras.Sequential([keras.Input((4,)), scale, keras.layers.Dense(2)])
        for step in range(20):
            out = model(x)  # CompileModel
            print(f"{float(tf.reduce_sum(out)):.1f}")
            if step == 12:
                scale.adapt(x * 3)
    """,
    "a prediction that is traced again by force": """
        class Soften(keras.layers.Layer):
            heat = 1.0

            def call(self, inputs):
                return inputs / self.heat

        soften = Soften()
        model.add(soften)
        for step in range(20):
            out = model.predict(x[:4], verbose=0)  # PredictInGraph
            print(f"{out.sum():.2f}")
            if step == 12:
                soften.heat = 3.0
                model.make_predict_function(force=True)
    """,
    "a prediction whose function is dropped": """
        for step in range(20):
            out = model.predict(x[:4], verbose=0)  # PredictInGraph
            print(f"{out.sum():.2f}")
            if step == 12:
                model.layers[0].activation = keras.activations.relu
                model.predict_function = None
    """,
    "a prediction of a model that gains a layer": """
        for step in range(20):
            out = model.predict(x[:4], verbose=0)  # PredictInGraph
            print(f"{out.sum():.2f}")
            if step == 12:
                model.add(keras.layers.Rescaling(3.0))
                model.compile("sgd", "mse")
    """,
    "a prediction with statistics that are frozen later": """
        inputs = keras.Input((4,))
        model = keras.Model(inputs, keras.layers.BatchNormalization()(inputs, training=True))
        for step in range(20):
            out = model.predict(x[:4], verbose=0)  # PredictInGraph
            if step == 12:
                model.trainable = False
                model.compile("sgd", "mse")
    """,
    "a prediction that is later given a dataset": """
        for step in range(20):
            pool = x[:4] if step < 12 else tf.data.Dataset.from_tensor_slices(x).batch(16)
            out = model.predict(pool, verbose=0)  # PredictInGraph
            print(f"{out.sum():.2f}")
    """,
    "a fit that later ends on a moving average": """
        model.compile(optimizer, "mse")
        for step in range(20):
            if step == 12:
                model.compile(keras.optimizers.Adam(0.01, use_ema=True), "mse")
            model.fit(x[:8], y[:8], verbose=0)  # FitOnBatch
    """,
    "loss weights that are changed in place": """
        shares = [1.0]
        for step in range(6):
            shares[0] = 1.0 if step < 3 else 0.01
            model.compile(optimizer, loss=["mse"], loss_weights=shares)  # CompileOnce
            print(f"{float(model.train_on_batch(x, y)):.3f}")
    """,
    "a loss that is made anew": """
        for step in range(6):
            shares = np.array([1.0, 1.0] if step < 3 else [1.0, 0.01])
            loss = lambda wanted, out, shares=shares: tf.reduce_mean((wanted - out) ** 2 * shares)
            model.compile(optimizer, loss=loss)  # CompileOnce
            print(f"{float(model.train_on_batch(x, y)):.3f}")
    """,
    "a loaded model that becomes part of one that is trained": """
        target.save("teacher.keras")
        for step in range(4):
            teacher = keras.models.load_model("teacher.keras")  # LoadOnce
            print(f"{teacher.predict(x, verbose=0).sum():.2f}")
            if step > 1:
                inputs = keras.Input((4,))
                whole = keras.Model(inputs, teacher(inputs))
                whole.compile("sgd", "mse")
                whole.fit(x, y, verbose=0)
    """,
    "a loaded model in a list of layers": """
        target.save("teacher.keras")
        for step in range(4):
            teacher = keras.models.load_model("teacher.keras")  # LoadOnce
            print(f"{teacher.predict(x, verbose=0).sum():.2f}")
            if step > 1:
                whole = keras.Sequential([keras.Input((4,)), teacher])
                whole.compile("sgd", "mse")
                whole.fit(x, y, verbose=0)
    """,
    "a loaded model that is run with options": """
        keras.Sequential([keras.Input((4,)), keras.layers.BatchNormalization(momentum=0.5)]).save("teacher.keras")
        for step in range(4):
            teacher = keras.models.load_model("teacher.keras")  # LoadOnce
            print(f"{teacher.predict(x, verbose=0).sum():.2f}")
            options = {"training": step > 1}
            teacher(x, **options)
    """,
    "a loaded model that keeps a state": """
        layers = [keras.Input((4, 1), batch_size=64), keras.layers.SimpleRNN(2, stateful=True)]
        keras.Sequential(layers).save("teacher.keras")
        for step in range(4):
            teacher = keras.models.load_model("teacher.keras")  # LoadOnce
            print(f"{teacher.predict_on_batch(x[..., None]).sum():.3f}")
    """,
    "a layer that compares the rows of a batch": """
        class Centre(keras.layers.Layer):
            def call(self, inputs):
                return inputs - tf.reduce_mean(inputs, axis=0)

        model.add(Centre())
        print(f"{model.predict(x, verbose=0)[0, 0]:.3f}")  # SetEvaluationBatch
    """,
    "a lambda that compares the rows of a batch": """
        model.add(keras.layers.Lambda(lambda rows: tf.matmul(rows, rows, transpose_b=True)[:, :2]))
        model.compile("sgd", "mse")
        print(f"{model.evaluate(x, y, verbose=0):.3f}")  # SetEvaluationBatch
    """,
    "a loss that is summed": """
        model.compile("sgd", keras.losses.MeanSquaredError(reduction="sum"))
        print(f"{model.evaluate(x, y, verbose=0):.3f}")  # SetEvaluationBatch
    """,
    "a penalty on a layer's output": """
        model.add(keras.layers.Dense(2, activity_regularizer="l2"))
        model.compile("sgd", "mse")
        print(f"{model.evaluate(x, y, verbose=0):.3f}")  # SetEvaluationBatch
    """,
    "a normalisation that stays in training mode": """
        inputs = keras.Input((4,))
        target = keras.Model(inputs, keras.layers.BatchNormalization()(inputs, training=True))
        print(f"{target.predict(x, verbose=0)[0, 0]:.3f}")  # SetEvaluationBatch
    """,
    "a metric that assigns a variable": """
        spread = tf.Variable(0.0)

        def rank(wanted, out):
            return spread.assign_add(1.0)

        model.compile("sgd", "mse", metrics=[rank])  # RemoveMetric
        model.fit(x, y, verbose=0)
        print(float(spread))
    """,
    "a metric that appends in Python": """
        seen = []

        def rank(wanted, out):
            return tf.ensure_shape(tf.py_function(lambda: seen.append(1) or 0.0, [], tf.float32), [])

        model.compile("sgd", "mse", metrics=[rank], jit_compile=False)  # RemoveMetric
        model.fit(x, y, verbose=0)
        print(len(seen))
    """,
    "a metric whose object is asked": """
        error = keras.metrics.MeanAbsoluteError()
        model.compile("sgd", "mse", metrics=[error])  # RemoveMetric
        model.fit(x, y, verbose=0)
        print(f"{float(error.result()):.2f}")
    """,
}


def edit_at(path, number, line, seen):
    from tfscope.analyzers.facts.survey import SeenValue
    from tfscope.analyzers.rules import edits
    from tfscope.recording.notes import CallPlace

    edit = getattr(edits, line.rpartition("# ")[2])
    method = re.search(r"\.(predict|evaluate)\(|$", line)[1]
    given = {"seen": tuple(SeenValue(**each) for each in seen.describe()), "method": method, "size": 64}
    names = {each.name for each in dataclasses.fields(edit)}
    calls = [each for each in ast.walk(ast.parse(line.strip())) if isinstance(each, ast.Call)]
    call = next(each for each in calls if EDITED_CALLS.search(ast.unparse(each.func)))
    place = CallPlace(str(path), number, (number, call.end_col_offset + len(line) - len(line.lstrip())))
    return edit(place, **{name: value for name, value in given.items() if name in names})


def tried(path, body):
    """Like `tune`, it sees the values of only the first steps."""
    from tfscope.assumptions.judge import SourceJudge
    from tfscope.collectors.trial.seen_values import SeenValues
    from tfscope.editing.apply import apply_edits
    from tfscope.editing.editor import Obstacle

    source = source_of(body.replace("LOSS", LOSS))
    [(number, line)] = [each for each in enumerate(source.splitlines(), 1) if "  # " in each[1]]
    seen, frames = SeenValues(), []

    def watch():
        frames.append(sys._getframe(1))
        if len(frames) <= 8:
            seen.note(frames[-1])

    path.write_text(source.replace(line, re.sub(r"(?=\S)", "watch(); ", line, count=1)))
    before = outcome_of(path, watch=watch)
    path.write_text(source)
    try:
        edited = apply_edits([edit_at(path, number, line, seen)], SourceJudge({str(path): source}.get, [str(path)]))
    except Obstacle as why:
        return {"answer": "unsafe", "reason": str(why)}
    if not edited.verdict.is_safe:
        return {"answer": edited.verdict.answer, "reason": edited.verdict.reason}
    path = path.with_stem(f"edited_{path.stem}")
    path.write_bytes(*edited.files.values())
    try:
        after = outcome_of(path)
    except Exception as error:
        after = {"weights": [], "printed": repr(error)}
    return {"answer": "safe", "before": before, "after": after}


if __name__ == "__main__":
    folder, *wanted = sys.argv[1:]
    with contextlib.chdir(folder):
        paths = {name: Path(folder, f"trap_{number}.py") for number, name in enumerate(TRAPS)}
        print(json.dumps({name: tried(paths[name], TRAPS[name]) for name in wanted or TRAPS}))
