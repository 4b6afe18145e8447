"""Whether an eager step may become a graph, and on what its traces are then keyed."""

import re
import textwrap
from unittest.mock import ANY

import pytest

from tests.assumptions.projects import Written
from tfscope.analyzers.facts.assumptions import NoCheckIsNeeded, StepsCanBeGraphs
from tfscope.analyzers.rules.edits import CompileModel, CompileStep
from tfscope.assumptions import graphs
from tfscope.recording.notes import SeenCall

LOOP = """
base = keras.layers.Dense(4)
drop = keras.layers.Dropout(0.1)
model = keras.Sequential([base, drop, keras.layers.Dense(1)])
optimizer = keras.optimizers.Adam()
x = np.zeros((9, 4))
weight, weights, settings, history = 1.0, [1.0, 2.0], {"beta": 0.0, "seen": 0}, []
SET_UP

def step(xb):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(model(xb)) * READ
    optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables))
    return loss

for epoch in range(99):
    LATER
    for xb in x:
        history.append(float(step(xb)))
        EACH_STEP
"""


def compiled(source=LOOP, modules=(), **parts):
    """Return how the step is made a graph as it stands, or else the answer and the reason."""
    for name, default in {"SET_UP": "", "READ": "2", "LATER": "pass", "EACH_STEP": "pass"}.items():
        source = source.replace(name, parts.get(name.lower(), default))
    project = Written(source, **dict(modules))
    answer, text = project.edit(CompileStep(project.place("apply_gradients")))
    if "def train_step" in text and "def step(" in source:  # it was rewritten, which tests/editing covers
        analysis = project.judge.analysis
        verdict = graphs.of_function(analysis, analysis.files.function_at(project.place("apply_gradients"))).verdict
        return verdict.answer, verdict.reason
    keys = re.search(r"@retrace_on\(lambda[^:]*: \[(.*)\]\)", text)
    return (answer, text) if answer != "safe" else keys[1] if keys else "plain"


@pytest.mark.parametrize(
    "parts",
    [
        {},
        {"later": "np.random.shuffle(x)"},
        {"later": "x = x[np.random.permutation(9)]"},
        {"later": "optimizer.learning_rate = 0.1 / (epoch + 1)"},
        {"later": "model.set_weights(model.get_weights()); model.save('a.keras')"},
        {"read": "settings['beta']", "each_step": "settings['seen'] += 1"},
        {"read": "weight", "set_up": "weight = 2.0\nbase.trainable = False"},
        {"read": "weight", "later": "print([weight for weight in weights])"},
        {"read": "weight", "set_up": "def unused():\n    global weight\n    weight = 0"},
        {"read": "BRANDS[0]", "set_up": "BRANDS = [1, 2]"},
        {"read": "rate", "set_up": "rate = tf.Variable(1.0)", "each_step": "rate.assign(epoch)"},
        {"read": "x.shape[0] * xb.shape[0]", "later": "x[0] = 1"},
        {"later": "model.summary(); model.load_weights('a'); optimizer.iterations.assign(0)"},
        {"read": "settings['beta']", "set_up": "import json", "later": "json.dump(settings, sys.stdout)"},
        {"read": "tf.random.normal([]) * np.sqrt(2)"},
        {"set_up": "other = keras.layers.Dense(1)", "later": "other.trainable = False"},
        {
            "read": "args.rate",
            "set_up": "import argparse\nargs = argparse.ArgumentParser().parse_args()",
            "later": "args.epoch = epoch",
        },
    ],
)
def test_a_step_whose_state_nothing_changes_gets_a_plain_tf_function(parts):
    assert compiled(**parts) == "plain"


PARTIAL = "import functools\nmask = np.ones(2)\nscale = functools.partial(lambda by: by * 2, mask)"
NAMESPACE = "import types\nmask = np.ones(2)\nboth = types.SimpleNamespace(mask=mask)"
NAMED_TUPLE = "import collections\nmask = np.ones(2)\npair = collections.namedtuple('Pair', 'mask')(mask)"
TRAINED = "*model.trainable_variables"


@pytest.mark.parametrize(
    ("parts", "keys"),
    [
        ({"later": "base.trainable = epoch > 50"}, TRAINED),
        ({"later": "for layer in model.layers[:1]: layer.trainable = True"}, TRAINED),
        ({"later": "setattr(model.get_layer('a'), 'trainable', True)"}, TRAINED),
        ({"later": "drop.rate = epoch / 100"}, "drop.rate"),
        ({"later": "optimizer.weight_decay = 0.1"}, "optimizer.weight_decay"),
        ({"later": "if epoch == 50: optimizer = keras.optimizers.SGD()"}, "optimizer"),
        ({"later": "keras.layers.Dropout.call = None"}, "keras.layers.Dropout.call"),
        ({"read": "epoch"}, "epoch"),
        ({"read": "weight", "each_step": "if epoch > 50: weight = 0.0"}, "weight"),
        (
            {"read": "weight", "set_up": "def anneal():\n    global weight\n    weight /= 2", "later": "anneal()"},
            "weight",
        ),
        ({"read": "weight", "later": "globals()['weight'] = 3"}, "weight"),
        ({"read": "settings['beta']", "later": "settings.update(beta=1)"}, "settings['beta']"),
        ({"read": "settings['beta']", "later": "alias = settings; alias['beta'] = 1"}, "settings['beta']"),
        ({"read": "sum(weights)", "later": "weights[0] = 0"}, "*weights"),
        ({"read": "scaled(1)", "set_up": "def scaled(v):\n    return v * weight", "later": "weight *= 2"}, "weight"),
    ],
)
def test_a_step_is_traced_again_when_what_it_reads_changes(parts, keys):
    assert compiled(**parts) == keys


def test_a_step_may_make_its_update_inside_the_tapes_block():
    assert compiled(LOOP.replace("    optimizer.apply", "        optimizer.apply")) == "plain"


@pytest.mark.parametrize(
    ("set_up", "later", "expected"),
    [
        ("import extra", "import extra", "plain"),
        ("", "import extra", "*registry.TERMS"),
        ("def load():\n    import extra", "load()", "*registry.TERMS"),
        ("import importlib", "importlib.import_module(sys.argv[1])", ("unknown", ANY)),
    ],
)
def test_a_module_that_is_first_imported_late_changes_things_then(set_up, later, expected):
    registry = "TERMS = [abs]\ndef register(term):\n    TERMS.append(term)\n    return term"
    modules = {"registry": registry, "extra": "from registry import register\n@register\ndef term(): ..."}
    assert (
        compiled(modules=modules, set_up=f"import registry\n{set_up}", read="len(registry.TERMS)", later=later)
        == expected
    )


def test_a_store_in_another_module_is_found():
    modules = {"lib__config": "RATE = 1", "schedule": "from lib import config\ndef advance(): config.RATE = 2"}
    parts = {"set_up": "from lib import config\nimport schedule", "read": "config.RATE"}
    assert compiled(modules=modules, **parts) == "plain"
    assert compiled(modules=modules, later="schedule.advance()", **parts) == "config.RATE"


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        ({"read": "np.random.rand()"}, "calls np.random.rand (train.py:16)"),
        ({"read": "gen.laplace()", "set_up": "gen = np.random.default_rng(0)"}, "calls gen.laplace"),
        ({"read": "draw()", "set_up": "draw = np.random.default_rng().normal"}, "calls draw"),
        ({"read": "next(rates)", "set_up": "rates = iter(weights)"}, "calls next"),
        ({"read": "noted(1)", "set_up": "def noted(v):\n    history.append(v)"}, "calls history.append"),
        ({"read": "shown(1)", "set_up": "def shown(v):\n    if weight > 5:\n        print(v)"}, "calls print"),
        ({"read": "np.loadtxt('rate.txt')"}, "calls np.loadtxt"),
        ({"read": "mask", "set_up": "mask = np.ones(3)", "later": "mask[epoch] = 0"}, "reads mask, which train.py:"),
        ({"read": "mask", "set_up": "mask = np.ones(3)", "later": "view = mask[:2]; view *= 0"}, "reads mask"),
        (
            {"read": "mask", "set_up": "mask = np.ones(4)\na, b = np.split(mask, 2)", "later": "np.add(a, 1, out=a)"},
            "mask",
        ),
        ({"read": "mask", "set_up": "mask = np.ones(4)", "later": "np.add(mask, 1, np.flip(mask))"}, "reads mask"),
        (
            {"read": "grid", "set_up": "grid = np.eye(2)", "later": "row = grid[np.argmax(x)]; row *= 2"},
            "may read grid",
        ),
        ({"read": "np.clip(tf.ones(1), 0, 1) if weight > 5 else 1"}, "calls np.clip"),
        ({"read": "scale()", "set_up": PARTIAL, "later": "mask[0] = 0"}, "reads by"),
        ({"read": "both.mask", "set_up": NAMESPACE, "later": "mask[0] = 0"}, "reads both.mask"),
        ({"read": "pair.mask", "set_up": NAMED_TUPLE, "later": "mask[0] = 0"}, "reads pair.mask"),
        ({"set_up": "import json", "later": "setattr(optimizer, sys.argv[1], json.loads(''))"}, "depends on optimizer"),
        ({"later": "vars(optimizer).update(weight_decay=2)"}, "depends on"),
        ({"read": "xb.sum() if weight > 5 else 1"}, "calls xb.sum on an array that would become a tensor"),
        ({"read": "tf.random.normal([])", "later": "tf.random.set_seed(1)"}, "a graph would not notice"),
        (
            {
                "read": "mask",
                "set_up": "import struct\nmask = np.ones(2)",
                "later": "struct.pack_into('f', mask, 0, 1)",
            },
            "mask",
        ),
        ({"later": "for layer in model.layers: layer.rate = 0.5"}, "depends on layer.rate"),
        ({"read": "weight", "each_step": "weight = max(0, epoch - 50) * weight"}, "changes in each step"),
    ],
)
def test_a_step_is_left_eager_where_no_key_would_keep_it_right(parts, reason):
    answer, said = compiled(**parts)
    assert answer != "safe" and reason in said


AGENT = """
from dataclasses import dataclass

@dataclass
class Config:
    gamma: float = 0.9
    epsilon: float = 1.0

class Agent:
    def __init__(self, config):
        self.config = config
        self.steps = 0
        self._make()

    def _make(self):
        self.net = keras.Sequential([keras.layers.Dense(2)])
        self.optimizer = keras.optimizers.Adam()

    def never_called(self):
        self.net = keras.models.load_model("a.keras")

    @property
    def discount(self):
        return self.config.gamma

    def learn(self, states: np.ndarray):
        with tf.GradientTape() as tape:
            loss = self.net(states) * self.discount
        self.optimizer.apply_gradients(zip(tape.gradient(loss, self.net.trainable_weights), self.net.trainable_weights))

def main():
    config = Config()
    config.gamma = 0.99
    agent = Agent(config)
    for episode in range(99):
        agent.learn(np.zeros(2))
        agent.steps += 1
        config.epsilon *= 0.9
        LATER

if __name__ == "__main__":
    main()
"""


@pytest.mark.parametrize(
    ("later", "keys"),
    [
        ("pass", "plain"),
        ("if episode == 50: config.gamma = 0.5", "self, self.config.gamma"),
        ("if episode == 50: agent._make()", "self, self.net, self.optimizer"),
    ],
)
def test_state_is_followed_through_objects_methods_and_properties(later, keys):
    assert compiled(AGENT, later=later) == keys


NESTED = """
import dataclasses, functools, json, queue
@dataclasses.dataclass
class Objective:
    quantile: float = 0.5
@dataclasses.dataclass
class Config:
    objective: Objective = dataclasses.field(default_factory=Objective)
config, loaded, waiting = Config(), json.loads("{}"), queue.Queue(1)
objective, of_loss = config.objective, loaded.get("loss")
"""


@pytest.mark.parametrize(
    ("read", "later", "expected"),
    [
        ("objective.quantile", "config.objective.quantile = 0.9", "objective.quantile"),
        (
            "objective.quantile",
            "setattr(functools.reduce(getattr, sys.argv, config), sys.argv[1], 0.9)",
            ("unknown", ANY),
        ),
        ("objective.quantile", "waiting.put(config); waiting.get().objective.quantile = 0.9", "objective.quantile"),
        ("of_loss['beta']", "loaded[sys.argv[1]][sys.argv[2]] = 0.9", "of_loss['beta']"),
    ],
)
def test_an_object_that_comes_back_from_a_library_may_be_one_that_the_step_reads(read, later, expected):
    assert compiled(set_up=NESTED, read=read) == "plain"
    assert compiled(set_up=NESTED, read=read, later=later) == expected


def test_what_a_base_class_sets_up_belongs_to_the_derived_object():
    source = """
        class Base:
            def __init__(self, settings):
                self.settings = settings
        class Middle(Base):
            def __init__(self, settings):
                super().__init__(settings)
        class Loss(Middle):
            def __call__(self):
                return self.settings["beta"]
    """
    set_up = textwrap.dedent(source) + "scale = Loss(settings)"
    assert compiled(set_up=set_up, read="scale()") == "plain"
    assert compiled(set_up=set_up, read="scale()", later="settings['beta'] = 1")[0] == "unsafe"


def test_the_guard_is_added_after_the_imports_and_takes_the_steps_own_parameters():
    project = Written(AGENT.replace("LATER", "config.gamma = 0.5"))
    _, text = project.edit(CompileStep(project.place("apply_gradients")))
    assert "import dataclass\n\n\ndef retrace_on(state):" in text and "return decorate\n\n\n@dataclass" in text
    assert "    @retrace_on(lambda self, states: [self, self.config.gamma])\n    def learn(" in text


def test_a_step_that_is_given_one_model_after_another_has_a_graph_for_each():
    source = """
        def step(net, optimizer):
            with tf.GradientTape() as tape:
                loss = net(1.0)
            optimizer.apply_gradients(tape.gradient(loss, net.weights))
        for fold in range(5):
            net, optimizer = keras.Sequential(), keras.optimizers.SGD()
            for _ in range(99):
                step(net, optimizer)
    """
    assert compiled(source) == "net, optimizer"


def test_a_call_that_cannot_be_followed_is_unknown_until_it_has_been_watched():
    source = LOOP.replace("READ", "scale(1)").replace("LATER", "").replace("EACH_STEP", "")
    source = source.replace("SET_UP", "def half(v):\n    return v * random.random()\nscale = eval(sys.argv[1])")

    def answer(*seen):
        project = Written(source, seen=seen)
        return project.edit(CompileStep(project.place("apply_gradients")))[0]

    call, half = (Written(source).line(each) for each in ("scale(1)", "def half"))
    assert [answer(), answer(SeenCall(call)), answer(SeenCall(call, half))] == ["unknown", "safe", "unsafe"]


FIT = """
class Penalty(keras.layers.Layer):
    weight = 0.0

    def build(self, shape):
        self.scale = self.add_weight()

    def call(self, h):
        self.add_loss(self.weight * self.scale * h)
        return h

class Hook(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        self.best = logs["loss"]
        IN_CALLBACK

def make():
    inputs = keras.Input((2,))
    return keras.Model(inputs, tf.nn.relu(Penalty(name="p")(inputs)) + 1)

model = make()
model.compile("sgd", "mse", run_eagerly=True)
model.fit(x, callbacks=[Hook()])
AFTER
"""


@pytest.mark.parametrize(
    ("in_callback", "after", "answer"),
    [
        ("self.model.stop_training = True", "", "safe"),
        ("self.model.optimizer.learning_rate = 0.1", "model.evaluate(x)", "safe"),
        ("pass", "model.trainable = False\nmodel.compile('sgd')\nmodel.fit(x)", "safe"),
        ("pass", "model.trainable = False\nmodel.fit(x)", "unsafe"),
        ("Penalty.weight = 1.0", "", "unsafe"),
        ("model.get_layer('p').weight = 1.0", "", "unsafe"),
        ("self.model.layers[1].weight = 1.0", "", "unsafe"),
        ("self.model.layers[1].trainable = False", "", "unsafe"),
        ("self.model.add(keras.layers.ReLU())", "", "unsafe"),
        ("eval('model').trainable = False", "", "unknown"),
    ],
)
def test_eager_mode_stays_on_where_a_callback_or_a_later_fit_relies_on_it(in_callback, after, answer):
    project = Written(FIT.replace("IN_CALLBACK", in_callback).replace("AFTER", after))
    assert project.judge(StepsCanBeGraphs(project.place("compile"))).answer == answer


@pytest.mark.parametrize(
    ("in_call", "after", "answer"),
    [
        ("self.seen = [h]; self.seen.append(h)", "", "safe"),
        ("self.seen = h", "print(model.layers[1].seen)", "unsafe"),
        ("h += self.seen; self.seen = h", "", "unsafe"),
    ],
)
def test_a_layer_may_keep_a_value_that_only_the_same_call_reads(in_call, after, answer):
    source = FIT.replace("IN_CALLBACK", "").replace("AFTER", after).replace("return h", f"{in_call}; return h")
    project = Written(source)
    assert project.judge(StepsCanBeGraphs(project.place("compile"))).answer == answer


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ("policy.set_weights(w)", "policy_graph = tf.function(policy)"),
        ("noise.stddev = 0.0", "policy_graph = retrace_on(lambda *args, **kwargs: [noise.stddev])(policy)"),
        ("swap()", "graph_of(policy)(np.zeros(1), training=True)"),
    ],
)
def test_a_model_is_wrapped_with_the_same_care(later, expected):
    source = f"""
        import other
        noise = keras.layers.GaussianNoise(1.0)
        policy = keras.Sequential([noise])
        def swap():
            globals()["policy"] = keras.Sequential()
        for step in range(99):
            policy(np.zeros(1), training=True)
            if step == 50:
                {later}
    """
    project = Written(source)
    assert expected in project.edit(CompileModel(project.place("policy")))[1]


@pytest.mark.parametrize(
    ("inside", "handler", "answer"),
    [
        ("x", "KeyboardInterrupt", "safe"),
        ("tf.debugging.assert_rank(x, 2)", "KeyboardInterrupt", "safe"),
        ("tf.debugging.check_numerics(x, '')", "KeyboardInterrupt", "unsafe"),
        ("tf.gather(x, 9)", "tf.errors.InvalidArgumentError", "unsafe"),
        ("tf.print(x) if verbose else x", "KeyboardInterrupt", "unsafe"),
        ("tf.image.resize(x, [4, 4], 'area') if len(x) > 4 else x", "KeyboardInterrupt", "unknown"),
        ("x", "Exception", "unknown"),
    ],
)
def test_xla_is_kept_from_a_step_whose_errors_the_job_relies_on(inside, handler, answer):
    source = f"""
        @tf.function
        def step(x):
            return {inside}
        def train():
            step(1.0)
        for _ in range(9):
            try:
                train()
            except {handler}:
                pass
    """
    project = Written(source)
    assert project.judge(NoCheckIsNeeded(project.line("@tf.function"))).answer == answer


def test_nothing_is_safe_in_a_project_with_a_file_that_cannot_be_parsed():
    assert compiled(set_up="import broken", modules={"broken": "def f(:"}) == (
        "unknown",
        "broken.py could not be analysed",
    )


@pytest.mark.parametrize(
    ("choice", "answer"),
    [("model = Keeps()", "unsafe"), ("if x:\n    model = Keeps()\nelse:\n    model = Plain()", "unknown")],
)
def test_what_one_of_several_models_does_is_not_said_of_the_step(choice, answer):
    models = """
        class Plain(keras.Model):
            def call(self, rows):
                return rows
        class Keeps(keras.Model):
            def call(self, rows):
                print(rows)
    """
    project = Written(models, choice, "\nmodel.compile('sgd', run_eagerly=True); model.fit(x)")
    assert project.judge(StepsCanBeGraphs(project.place("compile"))).answer == answer


def test_a_layer_that_could_only_raise_an_error_does_not_make_the_step_the_users_call():
    unused = """
        class Broken(keras.layers.Layer):
            def call(inputs):
                return self.inner(inputs)
        model.add(Broken() if sys.argv[1] else keras.layers.Dense(1))
    """
    assert compiled(set_up=textwrap.dedent(unused)) == "plain"


def test_an_activation_that_is_looked_up_by_name_is_one_of_kerass():
    set_up = "activation = keras.activations.get(sys.argv[1])"
    assert compiled(set_up=set_up, read="(activation(tf.ones(1)) if weight > 5 else 1)") == "plain"
