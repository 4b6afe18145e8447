"""A step is lifted into a graph, and what needs Python stays outside it."""

import json
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from tests.assumptions.projects import Written
from tests.editing.steps import STEPS, UPDATE
from tfscope.analyzers.facts.survey import SeenValue
from tfscope.analyzers.rules.edits import CompileModel, CompileStep, CompileUpdate, CompileWeightCopy
from tfscope.assumptions.judge import SourceJudge
from tfscope.editing.apply import apply_edits
from tfscope.recording.notes import CallPlace

MODELS = """
model, other = keras.Sequential(), keras.Sequential()
optimizer = keras.optimizers.SGD()
x = np.zeros((9, 4))
"""


def edited(body, *seen, edit=CompileStep, at="apply_gradients"):
    """Return the source after the models, or the reason why there is no safe edit."""
    project = Written(MODELS, textwrap.dedent(body).replace("UPDATE", UPDATE))
    values = [tuple(SeenValue(*each) for each in seen)] if seen else []
    text = project.edit(edit(project.place(at), *values))[1]
    return text.replace(UPDATE, "UPDATE").rpartition("x = np.zeros((9, 4))\n")[2].strip()


def code(text):
    return textwrap.dedent(text).strip()


@pytest.fixture(scope="module", params=["0", "1"], ids=["Keras 3", "Keras 2"])
def outcomes(request, tmp_path_factory):
    command = [sys.executable, "-m", "tests.editing.steps", tmp_path_factory.mktemp("steps")]
    done = subprocess.run(
        command, env=os.environ | {"TF_USE_LEGACY_KERAS": request.param}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-1500:]
    return json.loads(done.stdout)


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", STEPS)
def test_a_lifted_step_learns_and_prints_the_same_and_is_traced_only_a_few_times(name, outcomes):
    outcome = outcomes[name]
    assert outcome["answer"] == "safe"
    np.testing.assert_allclose(outcome["after"]["weights"], outcome["before"]["weights"], atol=1e-4)
    assert outcome["after"]["printed"] == outcome["before"]["printed"]
    assert outcome["in_python"] <= 4


def test_a_method_gets_a_compiled_method_beside_it_and_keeps_its_python():
    after = edited(
        """
        class Agent:
            def learn(self, state, reward):
                with tf.GradientTape() as tape:
                    # The critic.
                    loss = tf.reduce_mean(model(np.array(state)) * self.rate - reward)
                    print(loss.numpy())
                UPDATE

        agent = Agent()
        agent.rate = 0.5
        for state in x:
            agent.learn(state, random.random())
        """,
        ("reward", "number", "float", 1.0),
    )
    assert after == code("""
        class Agent:
            def learn(self, state, reward):
                loss = self._train_step(tf.cast(reward, tf.float32), np.array(state))
                print(loss.numpy())

            @tf.function
            def _train_step(self, reward, state):
                with tf.GradientTape() as tape:
                    # The critic.
                    loss = tf.reduce_mean(model(state) * self.rate - reward)
                UPDATE
                return loss

        agent = Agent()
        agent.rate = 0.5
        for state in x:
            agent.learn(state, random.random())
    """)


LOOP = """
SET_UP
for step in range(99):
    with tf.GradientTape() as tape:
        FORWARD
    BETWEEN
    UPDATE
"""


def loop(*forward, between="pass", set_up=""):
    return LOOP.replace("FORWARD", "\n        ".join(forward)).replace("BETWEEN", between).replace("SET_UP", set_up)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (loop("out = model(x)", "best = np.argmax(out)", "loss = out[best]"), "np.argmax"),
        (loop("out = model(x)", "wanted = out.numpy()", "wanted[0] = 1", "loss = out - wanted"), "out.numpy"),
        (loop("loss = model(x)", between="print(model(x, training=True))"), "calls print"),
        (loop("loss = sum(model(row) * random.random() for row in x)"), "random.random"),
        (loop("loss = model(x)", between="print(tape.gradient(loss, x))"), "calls print"),
        (loop("loss = model(x)", between="assert np.isfinite(loss.numpy())"), "numpy"),
        (loop("loss = model(x)", "for _ in range(3): loss += model(np.random.rand(4))"), "np.random.rand"),
        (loop("loss = model(x)", "if tf.reduce_max(loss) > 1: loss += random.random()"), "random.random"),
        (
            loop(
                "out = net(x)", "scale = out.numpy().max()", "loss = out / scale", set_up="import hub\nnet = hub.Net()"
            ),
            "numpy",
        ),
        (loop("out = w * x", "scale = float(out)", "loss = out / scale", set_up="w = tf.Variable(1.0)"), "float"),
    ],
    ids=[
        "numpy between ops",
        "a target made from the output",
        "a print that runs the model before the update",
        "a sum of tensors",
        "a print that needs the tape",
        "a check before the update",
        "a draw in an inner loop",
        "a draw in a branch",
        "another library's model",
        "a bare variable",
    ],
)
def test_nothing_moves_that_would_cut_the_gradient_or_run_at_another_time(source, reason):
    said = edited(source)
    assert said.startswith("the step") and reason in said


def test_two_draws_keep_their_order():
    after = edited(loop("loss = model(np.random.rand(4))", "noise = np.random.rand(2)", "loss = loss + noise"))
    assert after.endswith("    train_step(np.random.rand(4), np.random.rand(2))")


def test_a_store_stays_on_its_side_of_what_reads_it():
    counter = "import types\nstate = types.SimpleNamespace(rate=1.0)"
    after = edited(
        loop("loss = model(x) * state.rate", between="state.rate *= 0.9", set_up=counter),
        ("state.rate", "number", "float", 1.0),
    )
    assert after.endswith("    train_step(tf.cast(state.rate, tf.float32))\n    state.rate *= 0.9")


def test_a_step_that_loops_over_its_episode_stays_eager_and_its_update_can_still_be_a_graph():
    source = """
        def learn(states):
            with tf.GradientTape() as tape:
                loss = sum(model(state) for state in states)
            UPDATE

        for length in range(99):
            learn(x[:length])
    """
    assert "loops over its data" in edited(source, ("states", "array", "float64", 1.0))
    assert "apply_in_graph(optimizer, zip(tape.gradient(" in edited(source, edit=CompileUpdate)


def test_an_update_stays_eager_if_a_setting_of_its_optimizer_changes_later():
    source = loop("loss = model(x)", between="if step == 50: optimizer.momentum = 0.9")
    assert "depends on optimizer.momentum" in edited(source, edit=CompileUpdate)


def test_one_graph_serves_every_length_unless_the_step_reads_the_length():
    source = "def learn(rows):\n    with tf.GradientTape() as tape:\n        loss = model(rows) / SIZE\n    UPDATE\n"
    source += "for length in range(99):\n    learn(tf.ones((length, 4)))\n"
    rows = ("rows", "tensor", "float32", 1.0)
    assert "@tf.function(reduce_retracing=True)" in edited(source.replace("SIZE", "2"), rows)
    assert "@few_traces" in edited(source.replace("SIZE", "rows.shape[0]"), rows)


def test_steps_with_python_between_them_get_a_graph_each():
    project = Written(
        MODELS,
        f"""
        for step in range(99):
            with tf.GradientTape() as tape:
                loss = model(x)
            {UPDATE}
            if step % 5:
                continue
            with tf.GradientTape() as tape:
                loss = other(x)
            optimizer.apply(tape.gradient(loss, other.weights), other.weights)
        """,
    )
    answer, text = project.edit(*(CompileStep(project.place(each)) for each in ("apply_gradients", "apply")))
    assert answer == "safe"
    assert text.endswith("    train_step()\n    if step % 5:\n        continue\n    train_step_2()\n")


def test_an_action_is_drawn_in_the_same_graph_as_the_model():
    after = edited(
        """
        def act(state):
            logits = model(state[None])
            action = tf.squeeze(tf.random.categorical(logits, 1))
            return int(action)

        for state in x:
            act(state)
        """,
        ("state", "array", "float64"),
        edit=CompileModel,
        at="model",
    )
    assert "def run_model(state):\n    logits = model(state)\n    action = tf.squeeze(" in after
    assert "    action = run_model(state[None])\n    return int(action)" in after


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (
            "weights = model.get_weights()\n    other.set_weights(weights)\n    np.save('w', weights[0])",
            "as numpy arrays",
        ),
        ("copy = keras.Sequential()\n    copy.set_weights(model.get_weights())", "a new copy in each step"),
        ("other.set_weights([np.clip(each, -1, 1) for each in model.get_weights()])", "numpy"),
    ],
)
def test_weights_stay_in_numpy_where_a_graph_would_not_serve(body, reason):
    assert reason in edited(f"for step in range(99):\n    {body}\n", edit=CompileWeightCopy, at="set_weights")


PACKAGED_STEPS = {
    "@tf.function\n    def step(": """
        class Trainer:
            def step(self, x, y):
                with tf.GradientTape() as tape:
                    loss = tf.reduce_mean((self.model(x) - y) ** 2)
                variables = self.model.trainable_variables
                self.optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables))
                return loss
    """,
    "def train_step(": """
        def fit(model, optimizer, data):
            for x, y in data:
                with tf.GradientTape() as tape:
                    loss = tf.reduce_mean((model(x) - y) ** 2)
                UPDATE
                print(loss)
    """,
}


@pytest.mark.parametrize("expected", PACKAGED_STEPS)
def test_a_step_in_an_installed_package_gets_an_edit_that_is_the_users_call(expected):
    path = "/lib/site-packages/trainer/loop.py"
    source = "import tensorflow as tf\n" + textwrap.dedent(PACKAGED_STEPS[expected]).replace("UPDATE", UPDATE)
    line = source[: source.index("apply_gradients")].count("\n") + 1
    judge = SourceJudge({path: source, "/app/train.py": "import trainer"}.get, ["/app/train.py", path])
    result = apply_edits([CompileStep(CallPlace(path, line))], judge)
    assert expected in result.files[path].decode()
    assert result.verdict.reason == "it is in an installed package, whose code is not analysed"


def test_a_model_that_is_sized_from_an_environment_does_not_change_with_it():
    source = """
        import gymnasium
        env = gymnasium.make("CartPole-v1")
        policy = keras.Sequential([keras.layers.Dense(env.action_space.n)])
        for step in range(99):
            state = env.reset()
            policy(x)
    """
    assert "policy_graph = tf.function(policy)" in edited(source, edit=CompileModel, at="policy")


@pytest.mark.parametrize(
    ("loss", "is_dropped"), [("measure(out)", True), ("mse(x, out)", True), ("tf.reduce_mean(out)", False)]
)
def test_a_mask_is_dropped_only_where_keras_is_given_the_graphs_result(loss, is_dropped):
    set_up = (
        "tagger = keras.Sequential([keras.layers.Embedding(9, 2, mask_zero=True)])\n"
        "mse, mean = keras.losses.MeanSquaredError(), keras.metrics.Mean()\n"
        "def measure(out): return mse(x, out)"
    )
    source = loop("out = tagger(x)", f"loss = {loss}", between="mean(loss)", set_up=set_up)
    assert edited(source, edit=CompileModel, at="tagger").startswith("a mask may pass") == is_dropped


@pytest.mark.parametrize(("length", "decorator"), [("", "@few_traces"), (", maxlen=9", "@tf.function")])
def test_batches_that_are_padded_to_their_own_length_limit_the_traces(length, decorator):
    source = f"""
        class Loader:
            def __iter__(self):
                return self

            def __next__(self):
                return tf.convert_to_tensor(keras.utils.pad_sequences(x{length})), 0

        def learn(rows):
            with tf.GradientTape() as tape:
                loss = model(rows)
            UPDATE

        for rows, _ in Loader():
            learn(rows)
    """
    assert f"{decorator}\ndef learn" in edited(source)
