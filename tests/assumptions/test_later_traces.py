"""What a graph would do otherwise than eager code only later, and the guard that keys its traces."""

import types

import pytest

from tests.assumptions.projects import Written
from tests.assumptions.test_steps import FIT, LOOP, compiled
from tfscope.analyzers.facts.assumptions import ShapesStayFew, StepsCanBeGraphs
from tfscope.analyzers.rules.edits import CompileStep
from tfscope.editing.guards import FEW_TRACES, RETRACE


def answer(result):
    return result[0] if isinstance(result, tuple) else "safe"


@pytest.mark.parametrize(
    ("error", "expected"),
    [("tf.errors.InvalidArgumentError", "unknown"), ("Exception", "safe"), ("KeyboardInterrupt", "safe")],
)
def test_a_graph_may_raise_another_kind_of_error_than_the_job_catches(error, expected):
    guarded = f"try:\n            step(xb)\n        except {error}:\n            pass"
    assert answer(compiled(each_step=guarded)) == expected


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ("if epoch == 50: x = np.random.rand(9, 4)", "unknown"),
        ("if epoch == 50: x = x[np.random.permutation(9)]", "safe"),
    ],
)
def test_an_array_of_another_type_would_no_longer_be_converted(later, expected):
    assert answer(compiled(LOOP.replace("model(xb))", "model(xb) - xb)"), later=later)) == expected


@pytest.mark.parametrize(
    ("in_branch", "expected"),
    [("max(model(xb))", "unknown"), ("tf.boolean_mask(xb, xb)", "unknown"), ("tf.reduce_max(model(xb))", "safe")],
)
def test_a_branch_that_is_taken_only_later_has_not_been_traced(in_branch, expected):
    read = f"({in_branch} if weight > 1 else 1)"
    assert answer(compiled(read=read, later="weight = 2")) == expected
    assert compiled(read=in_branch) == "plain"


@pytest.mark.parametrize(
    ("result", "after", "expected"),
    [
        ("h if h.shape[0] == 32 else 2 * h", "", "unknown"),
        ("h / h.shape[1]", "model.fit(longer)", "unknown"),
        ("h / h.shape[1]", "", "safe"),
        ("h / h.shape[-1]", "model.fit(longer)", "safe"),
        ("h if tf.executing_eagerly() else 2 * h", "", "unsafe"),
        ("h", "model.optimizer = keras.optimizers.Adam()\nmodel.fit(x)", "unsafe"),
        ("h", "run = model.fit\nmodel.trainable = False\nrun(x)", "unsafe"),
    ],
)
def test_eager_mode_stays_on_where_a_later_fit_would_differ(result, after, expected):
    source = FIT.replace("IN_CALLBACK", "").replace("AFTER", after).replace("return h", f"return {result}")
    project = Written(source)
    assert project.judge(StepsCanBeGraphs(project.place("compile"))).answer == expected


def test_an_item_that_moves_from_one_list_to_the_next_changes_the_key():
    keys = compiled(
        set_up="frozen, active = [1], []", read="(sum(frozen) - sum(active))", later="active.append(frozen.pop())"
    )
    before, after = ({"frozen": [1], "active": []}, {"frozen": [], "active": [1]})
    assert eval(f"[{keys}]", before) != eval(f"[{keys}]", after)


class Graph:
    """Stands for a tf.function that is traced once for each set of arguments."""

    def __init__(self, function):
        self.traced = set()

    def __call__(self, *args):
        self.traced.add(args)
        return "graph"

    def experimental_get_tracing_count(self):
        return len(self.traced)


def test_a_step_goes_back_to_eager_when_its_shapes_keep_changing():
    names = {"tf": types.SimpleNamespace(function=Graph)}
    exec(RETRACE.source("retrace_on") + FEW_TRACES.source("few_traces"), names)
    for wrap in (names["few_traces"], names["retrace_on"](lambda _: [])):
        step = wrap(lambda _: "eager")
        assert {step(size % 3) for size in range(99)} == {"graph"}
        assert [step(size) for size in range(99)].count("graph") == 20


@pytest.mark.parametrize(
    ("batch", "varies"),
    [
        ("xb", False),
        ("x[epoch : epoch + SIZE]", False),
        ("np.random.rand(SIZE, len(x))", False),
        ("xb[:, :length]", True),
        ("np.zeros((SIZE, 4 + epoch))", True),
        ("cut(xb)", True),
    ],
)
def test_a_size_that_changes_gets_the_guard_and_keeps_xla_off(batch, varies):
    set_up = "SIZE, length = int(sys.argv[1]), 4\ndef cut(rows):\n    return rows[: random.randint(1, 99)]"
    source = LOOP.replace("float(step(xb))", f"step({batch})").replace("SET_UP", set_up).replace("READ", "2")
    source = source.replace("LATER", "if epoch > 50: length += 1").replace("EACH_STEP", "")
    project = Written(source)
    assert ("@few_traces" in project.edit(CompileStep(project.place("apply_gradients")))[1]) == varies
    project = Written(source.replace("def step", "@tf.function\ndef step"))
    assert project.judge(ShapesStayFew(project.line("@tf.function"))).is_safe != varies


def test_a_model_with_a_normalization_gets_new_constants_with_its_weights():
    set_up = "model = keras.Sequential([keras.layers.Normalization()])"
    assert compiled(set_up=set_up) == "plain"
    assert compiled(set_up=set_up, later="model.load_weights('a')") != "plain"


def test_a_step_runs_eagerly_while_a_value_of_its_key_is_not_there():
    names = {"tf": types.SimpleNamespace(function=Graph)}
    exec(RETRACE.source("retrace_on"), names)
    terms = {"penalty": 1.0}
    step = names["retrace_on"](lambda: [terms["penalty"]])(lambda: "eager")
    assert step() == "graph"
    terms.clear()
    assert step() == "eager"


def test_a_number_that_numpy_gives_later_would_become_a_tensor():
    source = LOOP.replace("step(xb)", "step(xb, head)")
    parts = {"set_up": "head = 0", "read": "weights[head]"}
    assert answer(compiled(source, **parts, later="if epoch == 50: head = 1")) == "safe"
    assert answer(compiled(source, **parts, later="if epoch == 50: head = np.argmax(history)")) == "unknown"


def test_eager_code_cannot_read_the_losses_that_a_graph_has_added():
    assert answer(compiled(later="if epoch == 50: print(model.losses)")) == "unknown"
    assert compiled(read="sum(model.losses)") == "plain"


def test_a_model_that_only_predicts_may_need_eager_mode_too():
    source = """
        tf.config.run_functions_eagerly(True)
        class Scores(keras.layers.Layer):
            def call(self, h):
                return RESULT
        keras.Sequential([Scores()]).predict(x)
    """
    projects = [Written(source.replace("RESULT", each)) for each in ("h", "h.numpy()")]
    answers = [each.judge(StepsCanBeGraphs(each.place("run_functions_eagerly"))).answer for each in projects]
    assert answers == ["safe", "unsafe"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("if not training:\n            h = h / max(h)", "unknown"),
        ("if not training:\n            while tf.norm(h) > 1: h = h / 2", "unknown"),
        ("if not training:\n            if mask is not None: h = h * mask", "safe"),
    ],
)
def test_what_a_layer_does_only_in_evaluation_has_not_been_traced(body, expected):
    source = FIT.replace("IN_CALLBACK", "").replace("AFTER", "").replace("(self, h)", "(self, h, training, mask)")
    project = Written(source.replace("return h", f"{body}\n        return h"))
    assert project.judge(StepsCanBeGraphs(project.place("compile"))).answer == expected


INLINE = """
model, optimizer, is_warming = keras.Sequential(), keras.optimizers.SGD(), True
def penalty():
    return tf.norm(READ)
for epoch in range(99):
    is_warming = epoch < 50
    for xb in x:
        with tf.GradientTape() as tape:
            scores = model(xb)
            loss = tf.reduce_mean(scores) + penalty()
            if is_warming:
                extra = tf.reduce_max(scores)
        optimizer.apply_gradients(zip(tape.gradient(loss, model.weights), model.weights))
    LATER
"""


def test_a_step_is_not_lifted_out_of_its_loop_if_other_code_would_lose_its_variables():
    assert answer(compiled(INLINE, later="print(loss)")) == "safe"
    assert "reads scores, which would become" in compiled(INLINE, read="scores")[1]
    assert "assigns extra only in some" in compiled(INLINE, later="print(extra)")[1]


@pytest.mark.parametrize(
    ("tamed", "expected"),
    [
        ("np.percentile(weights, 95)", "unknown"),
        ("installed.tame(values=[weights])", "unknown"),
        ("np.abs(self.layers[0].kernel)", "unknown"),
        ("keras.utils.to_categorical(weights)", "unknown"),
        ("table[weights]", "unknown"),
        ("tf.minimum(weights, np.sqrt(len(table))) + sum([weights, xb])", "safe"),
    ],
)
def test_a_branch_for_a_later_fit_may_hand_its_tensors_only_to_tensorflow(tamed, expected):
    project = Written(f"""
        import installed
        table = np.ones(9)
        class Model(keras.Sequential):
            def train_step(self, data):
                xb, yb, weights = keras.utils.unpack_x_y_sample_weight(data)
                if weights is not None:
                    yb *= {tamed}
        Model().compile("sgd", run_eagerly=True)
    """)
    assert project.judge(StepsCanBeGraphs(project.place("compile"))).answer == expected


def test_the_reason_names_the_optimizer_and_not_its_method():
    assert compiled(later="optimizer.__init__(0.5)")[1].startswith("the step depends on optimizer, which")
