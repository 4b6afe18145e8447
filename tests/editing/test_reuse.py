"""Edits that skip set-up which a loop repeats, or work whose result the job does not need."""

import textwrap

import pytest

from tests.assumptions.projects import Written
from tfscope.analyzers.rules import edits

MODEL = """
model = keras.Sequential()
optimizer = keras.optimizers.SGD()
x, y = np.zeros((9, 4)), np.zeros(9)
"""


def edited(source, edit, at, *options):
    project = Written(MODEL, textwrap.dedent(source))
    return project.edit(edit(project.place(at), *options))


@pytest.mark.parametrize(
    ("body", "answer", "words"),
    [
        ("model.fit(x, y, verbose=0)", "safe", "quick_fit(model, x, y, verbose=0)"),
        (
            "print(model.fit(x, y, verbose=0).history['loss'])",
            "safe",
            "print(quick_fit(model, x, y, verbose=0).history",
        ),
        ("model.fit(x, y)", "unknown", "would no longer print"),
        ("model.fit(x, y, verbose=0, callbacks=[])", "unsafe", "arguments that train_on_batch does not take"),
        ("model.fit(x, y, 8, verbose=0)", "unsafe", "arguments that train_on_batch does not take"),
        ("model.fit(x, y, verbose=0); print(model.history)", "unsafe", "which only fit sets"),
        ("done = model.fit(x, y, verbose=0); print(done.epoch)", "unsafe", "which only fit sets"),
    ],
)
def test_a_fit_of_one_batch_becomes_train_on_batch(body, answer, words):
    found, text = edited(f"for step in range(99):\n    {body}", edits.FitOnBatch, "fit")
    assert found == answer and words in text


@pytest.mark.parametrize(
    ("body", "answer", "words"),
    [
        (
            "model.trainable = step % 2; model.compile(optimizer, 'mse')",
            "safe",
            "compile_once(model, optimizer, 'mse')",
        ),
        ("model.compile('adam', 'mse')", "unsafe", "starts a new optimizer"),
        ("model.compile(keras.optimizers.Adam(), 'mse')", "unsafe", "starts a new optimizer"),
        ("model.compile(optimizer, 'mse'); model.layers[0].rate = step", "unsafe", "changes later"),
        ("model.compile(optimizer, 'mse')\n    if step == 50: model.compile(optimizer, 'mae')", "unsafe", "compiles"),
    ],
)
def test_compile_is_skipped_only_where_it_would_change_nothing(body, answer, words):
    found, text = edited(f"for step in range(99):\n    {body}\n    model.fit(x, y)", edits.CompileOnce, "compile")
    assert found == answer and words in text


@pytest.mark.parametrize(
    ("use", "answer"),
    [
        ("loaded.predict(x)", "safe"),
        ("loaded(x, training=False)", "safe"),
        ("loaded(x, training=True)", "unsafe"),
        ("loaded.fit(x, y)", "unsafe"),
        ("loaded.layers[0].trainable = False", "unsafe"),
        ("installed.prune(loaded)", "unknown"),
    ],
)
def test_a_loaded_model_is_kept_only_if_the_job_just_runs_it(use, answer):
    source = f"import installed\nfor step in range(99):\n    loaded = keras.models.load_model('a.keras')\n    {use}"
    assert edited(source, edits.LoadOnce, "load_model")[0] == answer


@pytest.mark.parametrize(
    ("loop", "words"),
    [
        ("[[TAGS[i] for i, on in enumerate(row) if on] for row in out]", "if on] for row in as_numpy(out)]"),
        ("[int(each.numpy()) for each in out]", "[int(as_numpy(each)) for each in as_numpy(out)]"),
        ("[TAGS[a] for a, b in zip(out, y) if a != b]", "zip(as_numpy(out), as_numpy(y))"),
        ("[each * 2 for each in out]", "may need the loop's items as tensors"),
        ("[str(each) for each in out]", "may need the loop's items as tensors"),
    ],
)
def test_a_loop_that_needs_only_values_goes_through_an_array(loop, words):
    assert words in edited(f"TAGS = []\nout = model(x)\nprint({loop})", edits.ConvertOnce, "print")[1]


@pytest.mark.parametrize(
    ("compiled", "call", "answer"),
    [
        ("'mse'", "fit(x, y, validation_data=(x, y))", "safe"),
        ("'mse'", "fit(x, y, validation_data=(x, y), validation_steps=2)", "unsafe"),
        ("'mse'", "evaluate(tf.data.Dataset.range(9))", "unsafe"),
        ("'mse', metrics=[f1]", "evaluate(x, y)", "unknown"),
        ("'mse', metrics=[f1]", "predict(x)", "safe"),
    ],
)
def test_evaluation_gets_larger_batches_unless_they_could_change_its_result(compiled, call, answer):
    source = (
        f"def f1(a, b):\n    return tf.reduce_sum(a) / tf.reduce_sum(b)\nmodel.compile('sgd', {compiled})\nmodel.{call}"
    )
    method = call.partition("(")[0]
    assert edited(source, edits.SetEvaluationBatch, method, method, 512)[0] == answer


@pytest.mark.parametrize(
    ("run", "answer"),
    [
        ("model.fit(x, y, verbose=0)", "safe"),
        ("print(model.fit(x, y, verbose=0).history['loss'])", "safe"),
        ("model.fit(x, y)", "unknown"),
        ("print(model.fit(x, y, verbose=0).history)", "unsafe"),
        ("model.fit(x, y, verbose=0, callbacks=[keras.callbacks.EarlyStopping(monitor='rank')])", "unsafe"),
        ("model.fit(x, y, verbose=0, callbacks=[keras.callbacks.EarlyStopping('rank')])", "unsafe"),
        ("loss, _, rank = model.evaluate(x, y, verbose=0)", "unsafe"),
    ],
)
def test_a_metric_goes_only_if_nothing_reads_it(run, answer):
    source = f"def rank(a, b):\n    return b\nmodel.compile('sgd', 'mse', metrics=['accuracy', rank])\n{run}"
    found, text = edited(source, edits.RemoveMetric, "compile")
    assert found == answer
    assert answer != "safe" or "metrics=['accuracy'])" in text


LABELS = """
from sklearn.model_selection import train_test_split
labels = keras.utils.to_categorical(y)
x_train, x_test, y_train, y_test = train_test_split(x, labels)
model.compile("sgd", "categorical_crossentropy", metrics=["accuracy"])
model.fit(x_train, y_train, validation_data=(x_test, y_test[:99]))
"""


def test_one_hot_labels_become_indices_wherever_the_model_is_given_them():
    answer, text = edited(LABELS + "model.evaluate(x, y=labels)", edits.UseIntegerLabels, "compile")
    assert answer == "safe"
    assert text.endswith(
        'model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])\n'
        "model.fit(x_train, y_train.argmax(-1), validation_data=(x_test, y_test[:99].argmax(-1)))\n"
        "model.evaluate(x, y=labels.argmax(-1))"
    )


@pytest.mark.parametrize(
    "later",
    [
        "model.fit(x, labels * 0.9 + 0.01)",
        "labels[0] = 0.5\nmodel.fit(x, labels)",
        "model.evaluate(tf.data.Dataset.range(9))",
        "keras.models.load_model('a.keras').evaluate(x, labels)",
    ],
)
def test_labels_stay_one_hot_if_any_may_be_soft_or_cannot_be_changed(later):
    assert edited(LABELS + later, edits.UseIntegerLabels, "compile")[0] == "unsafe"


def test_a_prediction_goes_through_a_graph():
    answer, text = edited("for step in range(99):\n    model.predict(x)\n", edits.PredictInGraph, "predict", "predict")
    assert answer == "safe" and "    predict_in_graph(model, x)\n" in text


@pytest.mark.parametrize(
    ("result", "answer"),
    [
        ("self.dense(tf.nn.relu(rows)) * 2", "safe"),
        ("tf.reduce_sum(tf.nn.softmax(rows[:, 1:]), axis=1)", "safe"),
        ("rows - tf.reduce_mean(rows)", "unknown"),
        ("tf.maximum(rows, tf.keras.backend.epsilon())", "safe"),
        ("tf.nn.softmax(rows, axis=0)", "unknown"),
        ("rows @ tf.transpose(rows)", "unknown"),
        ("rows[::-1]", "unknown"),
    ],
)
def test_a_layer_of_the_projects_own_gets_larger_batches_only_if_it_keeps_to_each_row(result, answer):
    source = f"""
        class Own(keras.layers.Layer):
            def __init__(self):
                super().__init__()
                self.dense = keras.layers.Dense(2)

            def call(self, rows):
                return {result}

        keras.Sequential([Own()]).predict(x)
    """
    assert edited(source, edits.SetEvaluationBatch, "predict", "predict", 512)[0] == answer


@pytest.mark.parametrize(
    ("made", "answer"),
    [
        ("keras.Sequential([keras.Input((12, 1)), LAYER])", "safe"),
        (
            "keras.Sequential([keras.layers.Embedding(9, 2, input_length=12), keras.layers.Bidirectional(LAYER)])",
            "safe",
        ),
        ("keras.Sequential([LAYER])", "unknown"),
        ("steps = None if x.any() else 12\nkeras.Sequential([keras.Input((steps, 1)), LAYER])", "unknown"),
        ("layer = LAYER\nlayer(keras.Input((12, 1)))\nlayer(keras.Input(shape=(None, 1)))", "unknown"),
    ],
)
def test_a_layer_is_unrolled_only_if_its_sequences_have_a_declared_length(made, answer):
    found, text = edited(made.replace("LAYER", "keras.layers.LSTM(8)"), edits.UnrollLayer, "LSTM", "LSTM")
    assert found == answer
    assert answer != "safe" or 'LSTM(8, unroll=not tf.config.list_physical_devices("GPU"))' in text


@pytest.mark.parametrize(
    ("source", "answer"),
    [
        ("model.fit(x, y, epochs=9, callbacks=[keras.callbacks.EarlyStopping(restore_best_weights=True)])", "safe"),
        ("model.fit(x, y, epochs=9, callbacks=[Own()])", "safe"),
        ("model.fit(x, y, epochs=9, callbacks=[Reloading()])", "unknown"),
        ("import pruning\nmodel.fit(x, y, epochs=9, callbacks=[pruning.Step()])", "unknown"),
        ("z = keras.Input((4,))\nkeras.Model(z, z - keras.ops.mean(z, axis=0))\nmodel.fit(x, y)", "unknown"),
        ("z = keras.Input((4,))\nkeras.Model(z, keras.layers.concatenate([z, z]))\nmodel.fit(x, y)", "safe"),
        ("net = Adversarial()\nnet.fit(x, y, epochs=9)", "unknown"),
    ],
)
def test_frozen_layers_run_once_only_if_an_example_keeps_its_features(source, answer):
    classes = """
        class Own(keras.callbacks.Callback):
            def on_epoch_end(self, epoch, logs):
                print(epoch)

        class Reloading(keras.callbacks.Callback):
            def on_epoch_end(self, epoch, logs):
                self.model.load_weights("other.weights.h5")

        class Adversarial(keras.Model):
            pass

        model.compile(optimizer, "mse")
    """
    found, text = edited(textwrap.dedent(classes) + source, edits.RunFrozenOnce, ".fit", 100)
    assert found == answer
    assert answer != "safe" or "with frozen_once(model):" in text
