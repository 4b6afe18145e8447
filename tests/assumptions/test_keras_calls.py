"""Edits of a model's calls that hold for calls which have not been seen yet."""

import types

import numpy as np
import pytest

from tests.assumptions.projects import Written
from tfscope.analyzers.rules.edits import PredictOnBatch, SetStepsPerExecution

FIT = """
class Each(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs): ...
STEPS = 64
model, other = keras.Sequential(), keras.Sequential()
model.compile("sgd")
history = model.fit(data, steps_per_epoch=STEPS, callbacks=[keras.callbacks.TerminateOnNaN()])
"""
PLAIN = 'model.compile("sgd", steps_per_execution=32)'
GUARDED = "with steps_per_execution(model, 32, limits=[STEPS]):\n    history = model.fit("


def several_steps(source, is_keras_3=True):
    project = Written(source)
    return project.edit(SetStepsPerExecution(project.place("compile"), 32, 32, (project.place("fit"),), is_keras_3))


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ("model.evaluate(data); model.fit(data, steps_per_epoch=96)", PLAIN),
        ("other.fit(data, steps_per_epoch=10)", PLAIN),
        ("model.fit(data, steps_per_epoch=10)", GUARDED),
        ("def score(net): net.predict(data, steps=5)\nscore(model)", GUARDED),
        ("model.fit(data, callbacks=[Each()])", GUARDED),
        ("model.fit(data, callbacks=[keras.callbacks.ModelCheckpoint('a', save_freq=10)])", GUARDED),
        ("model.fit(data, **options)", GUARDED),
        ("for stage in [{'epochs': 1}, dict(epochs=2)]: model.fit(data, **stage)", PLAIN),
        ("for stage in [{'epochs': 1}, dict(callbacks=[Each()])]: model.fit(data, **stage)", GUARDED),
        ("for stage in [{'steps_per_epoch': 3}]: model.fit(data, **stage)", GUARDED),
        ("model.fit(data, callbacks=[keras.callbacks.ModelCheckpoint('a', save_freq='epoch')])", PLAIN),
        ("model.fit(data, callbacks=[keras.callbacks.ModelCheckpoint(**dict(save_freq=2))])", GUARDED),
        (
            "saver = keras.callbacks.ModelCheckpoint('a'); saver.save_freq = 2; model.fit(data, callbacks=[saver])",
            GUARDED,
        ),
        (
            "class Saver(keras.callbacks.ModelCheckpoint): ...\nmodel.fit(data, callbacks=[Saver('a', save_freq=2)])",
            GUARDED,
        ),
        ("keras.models.load_model('a').fit(data)", GUARDED),
        ("keras.Model.fit(model, data, steps_per_epoch=5)", GUARDED),
        ("getattr(model, sys.argv[1])(data, steps=5)", GUARDED),
        ("import pickle; pickle.loads(pickle.dumps(model)).fit(data, steps_per_epoch=5)", GUARDED),
        ("other.compile_from_config(model.get_compile_config())", GUARDED),
    ],
)
def test_steps_per_execution_lasts_only_for_the_fit_if_a_later_call_could_not_bear_it(later, expected):
    answer, text = several_steps(FIT + later)
    assert answer == "safe" and expected in text and (expected == PLAIN) == ("import contextlib" not in text)


@pytest.mark.parametrize(
    ("made", "answer"),
    [
        ("def mined():\n    yield model(1)\ndata = mined()", "unknown"),
        ("data = tf.data.Dataset.range(9).map(lambda v: v * model.optimizer.iterations)", "unknown"),
        ("flip = keras.layers.RandomFlip()\ndata = tf.data.Dataset.range(9).map(lambda v: flip(v))", "safe"),
    ],
)
def test_an_input_that_uses_the_model_would_see_it_at_another_step(made, answer):
    assert several_steps(FIT.replace("history =", f"{made}\nhistory ="))[0] == answer


def test_a_job_that_goes_on_after_nan_would_take_more_steps_before_it_does():
    answer, reason = several_steps(FIT + "model.set_weights(best); model.fit(data)")
    assert answer == "unknown" and "TerminateOnNaN" in reason
    assert several_steps(FIT + "model.set_weights(best); model.evaluate(data)")[0] == "safe"


def test_a_limit_that_depends_on_the_jobs_arguments_is_read_when_the_fit_begins():
    assert GUARDED in several_steps(FIT.replace("64", "int(sys.argv[1])"))[1]


@pytest.mark.parametrize(
    ("change", "is_keras_3", "reason"),
    [
        (
            (
                "def on_train_batch_end(self, batch, logs): ...",
                "def on_epoch_end(self, e, logs): self.model.predict(data, steps=5)",
            ),
            True,
            "a callback calls predict",
        ),
        (("STEPS = 64", "STEPS = 64"), True, "callback Each runs on every batch"),
        (
            ("on_train_batch_end(self, batch, logs): ...", "on_epoch_end(self, e, logs): model.predict_on_batch(1)"),
            False,
            "would then fail",
        ),
    ],
)
def test_it_is_not_set_where_the_fits_own_callbacks_could_not_bear_it(change, is_keras_3, reason):
    answer, said = several_steps(FIT.replace("keras.callbacks.TerminateOnNaN", "Each").replace(*change), is_keras_3)
    assert answer == "unsafe" and reason in said


@pytest.mark.parametrize(
    "one", ["row[None]", "row[np.newaxis, :]", "np.array([row])", "row.reshape(1, -1)", "np.expand_dims(row, axis=0)"]
)
def test_a_plain_batch_of_one_goes_straight_to_predict_on_batch(one):
    project = Written(f"q = model.predict({one}, verbose=0)[0]\n")
    assert project.edit(PredictOnBatch(project.place("predict")))[1].endswith(f"q = model.predict_on_batch({one})[0]\n")


def test_any_other_input_keeps_predict_when_it_is_large():
    project = Written("q = model.predict(rows, batch_size=size)\n")
    _, text = project.edit(PredictOnBatch(project.place("predict")))
    calls = []

    class Model:
        def predict(self, rows, **options):
            calls.append((len(rows), options))

        def predict_on_batch(self, rows):
            calls.append(len(rows))

    for count, size in ((32, None), (33, None), (64, 64), (9, 8)):
        exec(text[text.index("def ") :], {"model": Model(), "rows": np.zeros((count, 2)), "size": size})
    assert calls == [32, (33, {"batch_size": None}), 64, (9, {"batch_size": 8})]


def test_options_that_come_in_a_dict_are_looked_at_in_each_call():
    project = Written("q = model.predict(row[None], **options)\n")
    _, text = project.edit(PredictOnBatch(project.place("predict")))
    model = types.SimpleNamespace(predict=lambda *_, **__: "predict", predict_on_batch=lambda _: "on batch")
    for options, expected in (({"verbose": 0}, "on batch"), ({"callbacks": []}, "predict")):
        names = {"model": model, "row": np.zeros(2), "options": options}
        exec(text[text.index("def ") :], names)
        assert names["q"] == expected


def test_predict_stays_where_the_model_may_later_be_of_another_class():
    source = """
        class Ensemble:
            def predict(self, rows): ...
        for model in (keras.Sequential(), Ensemble()):
            model.predict(row[None])
    """
    project = Written(source)
    assert "the predict of another class" in project.edit(PredictOnBatch(project.place("predict")))[1]


@pytest.mark.parametrize(
    ("in_step", "answer"),
    [("pass", "safe"), ("level.assign_add(1)", "unknown"), ("tf.py_function(self.stop, [], [])", "unknown")],
)
def test_a_step_that_steers_the_input_or_stops_the_fit_runs_one_at_a_time(in_step, answer):
    source = f"""
        level = tf.Variable(0)
        class Model(keras.Model):
            def stop(self):
                self.stop_training = True
            def train_step(self, data):
                {in_step}
        model = Model()
        model.compile("sgd")
        model.fit(tf.data.Dataset.range(9).map(lambda each: each * level))
    """
    assert several_steps(source)[0] == answer
