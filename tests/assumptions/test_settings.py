"""What a job may come to rely on in XLA, in a 16-bit policy, in a dataset's attributes, and in reading files late."""

import types

import pytest

from tests.assumptions.projects import Written
from tfscope.analyzers.facts.assumptions import (
    BatchesAreIndependent,
    IndicesStayInRange,
    NoCheckIsNeeded,
    OnlyPolicyNeedsHalf,
)
from tfscope.analyzers.rules.edits import AppendCall

COMPILED = """
ids = keras.Input(())
model = keras.Model(ids, keras.layers.Dense(1)(LAYER(ids)))
model.compile("sgd", "sparse_categorical_crossentropy", jit_compile=True)
model.fit(x, callbacks=[CALLBACK])
"""


@pytest.mark.parametrize(
    ("layer", "callback", "answer"),
    [
        ("keras.layers.Flatten()", "", "safe"),
        ("keras.layers.Embedding(8, 4)", "", "unknown"),
        ("keras.Sequential([keras.layers.Embedding(8, 4)])", "", "unknown"),
        ("keras.models.load_model('a')", "", "unknown"),
        ("keras.layers.Lambda(lambda each: table[each])", "", "unknown"),
        ("keras.layers.Flatten()", "keras.callbacks.TerminateOnNaN()", "unknown"),
    ],
)
def test_xla_stays_on_where_only_it_would_bear_a_value_that_is_out_of_range(layer, callback, answer):
    project = Written(COMPILED.replace("LAYER", layer).replace("CALLBACK", callback))
    assert project.judge(IndicesStayInRange(project.place("compile"))).answer == answer


@pytest.mark.parametrize(
    ("later", "answer"),
    [
        ("model.save('a')", "safe"),
        ("print(model.optimizer.inner_optimizer)", "unknown"),
        ("tf.cast(x, tf.float16)", "unknown"),
    ],
)
def test_a_16_bit_policy_stays_where_other_code_counts_on_it(later, answer):
    project = Written(f"keras.mixed_precision.set_global_policy('mixed_float16')\n{later}")
    assert project.judge(OnlyPolicyNeedsHalf(project.place("set_global_policy"))).answer == answer


@pytest.mark.parametrize(("written", "answer"), [("log.npy", "safe"), ("labels.npy", "unknown")])
def test_workers_would_read_a_file_before_the_job_has_rewritten_it(written, answer):
    project = Written(f"""
        class Batches(keras.utils.PyDataset):
            def __getitem__(self, index):
                return np.load('labels.npy')
        hook = keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_: np.save('{written}', 1))
        keras.Sequential().fit(Batches(), callbacks=[hook])
    """)
    assumption = BatchesAreIndependent(project.line("def __getitem__"), project.place("fit"))
    assert project.judge(assumption).answer == answer


def test_a_dataset_from_a_folder_keeps_its_class_names_after_a_new_stage():
    def edited(later):
        project = Written(f"data = keras.utils.image_dataset_from_directory('a')\n{later}\n")
        return project.edit(AppendCall(project.place("from_directory"), "prefetch(2)"))[1]

    assert "from_directory('a').prefetch(2)" in edited("")
    text = edited("names = data.class_names")
    source = types.SimpleNamespace(class_names=["cat"], prefetch=lambda count: types.SimpleNamespace(count=count))
    names = {"keras": types.SimpleNamespace(utils=types.SimpleNamespace(image_dataset_from_directory=lambda _: source))}
    exec(text[text.index("def ") :], names)
    assert (names["names"], names["data"].count) == (["cat"], 2)


@pytest.mark.parametrize(
    ("method", "loop", "answer"),
    [("call", "if True:", "safe"), ("predict_step", "if True:", "unknown"), ("call", "for _ in stages:", "unknown")],
)
def test_xla_may_lack_an_op_that_no_trial_has_compiled(method, loop, answer):
    project = Written(f"""
        class Model(keras.Model):
            def {method}(self, x):
                return tf.unique(x)
        {loop}
            Model().compile("sgd")
    """)
    assert project.judge(NoCheckIsNeeded(project.place("compile"))).answer == answer
