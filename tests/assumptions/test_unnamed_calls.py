"""Methods that no line calls by name still count: Python's special methods, and hooks however they are attached."""

import pytest

from tests.assumptions.projects import Written
from tests.assumptions.test_keras_calls import FIT, GUARDED, several_steps
from tests.assumptions.test_steps import compiled
from tfscope.analyzers.facts.assumptions import IndicesStayInRange, NoCheckIsNeeded, StepsCanBeGraphs

REGISTRIES = {
    "a base that hears of its subclasses": """
KNOWN = {"history": keras.callbacks.History}
class Base(keras.callbacks.Callback):
    def __init_subclass__(cls):
        KNOWN[cls.__name__] = cls
""",
    "a metaclass": """
KNOWN = {"history": keras.callbacks.History}
class Registering(type):
    def __new__(meta, name, bases, body):
        KNOWN[name] = new = super().__new__(meta, name, bases, body)
        return new
class Base(keras.callbacks.Callback, metaclass=Registering): ...
""",
    "a list of subclasses": """
class Base(keras.callbacks.Callback): ...
class Known:
    def __getitem__(self, name):
        return next(each for each in Base.__subclasses__() if each.__name__ == name)
KNOWN = Known()
""",
}
EAGER_FIT = """
drop = keras.layers.Dropout(0.1)
model = keras.Sequential([drop])
model.compile("sgd", run_eagerly=True)
def thin_out(*_):
    drop.rate = 0.5
"""


def eager_mode(*parts):
    project = Written(EAGER_FIT, *parts)
    return project.judge(StepsCanBeGraphs(project.place("compile"))).answer


@pytest.mark.parametrize("registry", REGISTRIES.values(), ids=REGISTRIES)
def test_a_callback_from_a_registry_is_judged(registry):
    late = "class Late(Base):\n    def {}(self, *_):\n        {}\nmodel.fit(data, callbacks=[KNOWN[sys.argv[1]]()])"
    assert GUARDED in several_steps(FIT + registry + late.format("on_train_batch_end", "pass"))[1]
    assert eager_mode(registry, late.format("on_epoch_end", "thin_out()")) != "safe"


@pytest.mark.parametrize(
    "attached",
    [
        "class Late(Callback):\n    def lower(self, *_): thin_out()\n    HOOK = lower\nlate = Late()",
        "class Late(Callback):\n    HOOK = thin_out\nlate = Late()",
        "class Late(Callback):\n    if sys.argv:\n        def HOOK(self, *_): thin_out()\nlate = Late()",
        "class Late(Callback):\n    def __init__(self):\n        self.HOOK = thin_out\nlate = Late()",
        "class Late(Callback): ...\nLate.HOOK = thin_out\nlate = Late()",
        "late = Callback()\nlate.HOOK = thin_out",
    ],
)
def test_a_hook_counts_however_it_is_attached(attached):
    source = f"from keras.callbacks import Callback\n{attached}\nmodel.fit(data, callbacks=[late])"
    assert eager_mode(source.replace("HOOK", "on_epoch_end")) != "safe"
    assert eager_mode(source.replace("HOOK", "on_epoch_end").replace("thin_out", "print")) == "safe"
    assert GUARDED in several_steps(f"{FIT}def thin_out(*_): ...\n" + source.replace("HOOK", "on_batch_end"))[1]


def test_a_layers_call_is_read_under_another_name():
    layer = "class Noisy(keras.layers.Layer):\n    def forward(self, x):\n        return x + np.random.rand()\n"
    assert eager_mode(layer, "    call = forward\nmodel.add(Noisy())\nmodel.fit(data)") == "unsafe"


def with_method(name, body):
    return f"class Own:\n    def {name}(self, *_):\n        {body}\nown = Own()\nmask = np.ones(2)"


@pytest.mark.parametrize(
    ("name", "read"),
    [("__float__", "float(own)"), ("__rmul__", "own"), ("__len__", "len(own)"), ("__bool__", "(2 if own else 1)")],
)
def test_what_a_special_method_reads_is_read_by_the_step(name, read):
    set_up = with_method(name, "return weight")
    assert compiled(set_up=set_up, read=read) == "plain"
    assert compiled(set_up=set_up, read=read, later="weight = 0.0") == "weight"


@pytest.mark.parametrize(
    ("name", "later"),
    [
        ("__iadd__", "own += 1"),
        ("__lshift__", "own << 1"),
        ("__contains__", "print(epoch in own)"),
        ("__setattr__", "own.epoch = epoch"),
        ("__delitem__", "del own[0]"),
        ("__del__", "pass"),
    ],
)
def test_what_a_special_method_changes_is_a_later_change(name, later):
    assert compiled(set_up=with_method(name, "mask[0] = 0"), read="mask", later=later)[0] == "unsafe"


def test_a_descriptor_is_followed():
    holder = "\nclass Holder:\n    scale = own\nholder = Holder()"
    parts = {"set_up": with_method("__get__", "return weight") + holder, "read": "holder.scale"}
    assert compiled(**parts, later="weight = 0.0") == "weight"
    set_up = with_method("__set__", "mask[0] = 0") + holder
    assert compiled(set_up=set_up, read="mask", later="holder.scale = 1")[0] == "unsafe"


@pytest.mark.parametrize("made", ["np.copyto, mask", "mask.fill", "setattr, drop, 'rate'"])
def test_a_partial_of_a_librarys_function_changes_things_when_it_is_called(made):
    parts = {"set_up": f"import functools\nmask = np.ones(2)\nchange = functools.partial({made})", "read": "mask"}
    assert compiled(**parts) == "plain"
    assert compiled(**parts, later="change(0.5)")[0] in ("unsafe", "unknown")


MANAGERS = """
import contextlib
@contextlib.contextmanager
def forgiving():
    try:
        yield
    except tf.errors.InvalidArgumentError:
        pass
class Skipping:
    def __enter__(self): ...
    def __exit__(self, kind, *_):
        return kind is not None
class Timer:
    def __enter__(self): ...
    def __exit__(self, *_):
        return False
@tf.function
def step(ids):
    return tf.gather(table, ids)
"""


@pytest.mark.parametrize(
    ("manager", "answer"),
    [
        ("contextlib.suppress(tf.errors.InvalidArgumentError)", "unsafe"),
        ("contextlib.suppress(Exception)", "unknown"),
        ("contextlib.suppress(KeyboardInterrupt)", "safe"),
        ("forgiving()", "unsafe"),
        ("Skipping()", "unknown"),
        ("Timer()", "safe"),
    ],
)
def test_a_context_manager_may_catch_the_errors_that_xla_drops(manager, answer):
    project = Written(MANAGERS, f"for ids in batches:\n    with {manager}:\n        step(ids)\n")
    assert project.judge(NoCheckIsNeeded(project.line("@tf.function"))).answer == answer


@pytest.mark.parametrize(
    ("read", "answer"),
    [
        ("len(history.epoch)", "unsafe"),
        ("stopper.wait", "unsafe"),
        ("len(model.history.epoch)", "unsafe"),
        ("own.params['epochs']", "unsafe"),
        ("own.weight", "safe"),
    ],
)
def test_a_step_may_not_read_what_keras_itself_changes(read, answer):
    source = f"""
        class Own(keras.callbacks.Callback):
            weight = tf.Variable(1.0)
        history, stopper, own = keras.callbacks.History(), keras.callbacks.EarlyStopping(), Own()
        model.add(keras.layers.Lambda(lambda x: x * {read}))
        model.fit(data, callbacks=[history, stopper, own])
    """
    assert eager_mode(source) == answer


@pytest.mark.parametrize(
    ("later", "answer"),
    [("pass", "safe"), ("both.append(late)", "unknown"), ("both.callbacks.append(late)", "unknown")],
)
def test_a_list_of_callbacks_that_was_seen_may_gain_one_during_the_fit(later, answer):
    source = f"""
        late = keras.callbacks.LambdaCallback(on_train_batch_end=print)
        def after_epoch(epoch, logs):
            {later}
        both = keras.callbacks.CallbackList([keras.callbacks.LambdaCallback(on_epoch_end=after_epoch)])
        model = keras.Sequential()
        model.compile("sgd")
        model.fit(data, callbacks=both)
    """
    assert several_steps(source)[0] == answer


@pytest.mark.parametrize(
    "compiling",
    [
        "@tf.function(jit_compile=True)\ndef step(ids):\n    BODY",
        "def step(ids):\n    BODY\nstep = tf.function(jit_compile=True)(step)",
    ],
)
def test_a_tf_function_with_options_is_judged_like_a_bare_one(compiling):
    def answer(kind, body, called):
        project = Written("tf.config.run_functions_eagerly(True)\n", compiling.replace("BODY", body), "\nstep([1])")
        return project.judge(kind(project.place(called))).answer

    assert answer(NoCheckIsNeeded, "return ids", "tf.function") == "safe"
    assert answer(IndicesStayInRange, "return ids", "tf.function") == "safe"
    assert answer(IndicesStayInRange, "return tf.gather(table, ids)", "tf.function") == "unknown"
    assert answer(StepsCanBeGraphs, "return np.random.rand()", "run_functions_eagerly") == "unsafe"
