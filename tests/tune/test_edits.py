"""The edits that `tune` tries, on written-down source and what a trial would have seen of it."""

import ast
import textwrap
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tfscope.analyzers.facts.survey import Call, FitCall, Stage, Survey
from tfscope.analyzers.rules.catalogue import RULES
from tfscope.analyzers.rules.change import Change
from tfscope.analyzers.rules.edits import RemoveStatement
from tfscope.analyzers.workload import Workload
from tfscope.recording.model_notes import Choice, Fit
from tfscope.recording.notes import CallPlace, Process
from tfscope.trials.copy import Variant
from tfscope.tune import candidates
from tfscope.tune.laboratory import Profile
from tfscope.tune.patches import Project
from tfscope.tune.proposals import Proposal
from tfscope.tune.versions import Part, Version

MACHINE, KERAS_3 = Process(cores=4, cpu_flags=("avx512_bf16",)), Fit(keras="3.9.0", dtype_policy="float32")


class Script:
    def __init__(self, directory):
        self.path = directory / "train.py"

    def __call__(self, source):
        self.source = textwrap.dedent(source).lstrip("\n")
        self.path.write_text(self.source)
        return self

    def site(self, name):
        """That of the first call of that name."""
        calls = [each for each in ast.walk(ast.parse(self.source)) if isinstance(each, ast.Call)]
        call = min((c for c in calls if ast.unparse(c.func).endswith(name)), key=lambda c: c.end_lineno)
        return CallPlace(str(self.path), call.func.end_lineno, (call.end_lineno, call.end_col_offset))

    def fit(self, settings=KERAS_3, limits=(), choices=(), **rest):
        if "compile" in self.source:
            choices = (*choices, Choice("compile", "", self.site("compile")))
        settings = replace(settings, step_limits=limits, choices=choices)
        return Survey(fits=(FitCall(settings, self.site("fit") if "fit" in self.source else None, 100, **rest),))

    def pipeline(self, *stages):
        """From the source on, each as its call, its kind, and any facts."""
        built = [
            Stage(kind, n - 1 if n else None, **vars(self.site(call)), **{"pass_bytes": 10**6, **dict(*facts)})
            for n, (call, kind, *facts) in enumerate(stages[::-1])
        ]
        return Survey(pipelines=(tuple(built),))

    def candidate(self, name, survey, allow_precision=False, files=(), profile=None):
        """The job has been seen to begin a second pass, so that a cache can be tried."""
        survey = replace(survey, files=(str(self.path),))
        check = SimpleNamespace(survey=survey, steps=200, first_pass=100, usual_step_s=None)
        version = Version(Variant(["python"], dict(files)), check.survey, check, profile)
        found = candidates.Candidates(Project(self.path.parent), candidates.Wishes((), allow_precision)).after(
            version, check
        )
        return next((each for each in found if each.trial.name == name), None)

    def edited(self, name, survey, **options):
        """The source after the change of that name, or why there is none."""
        self.last = self.candidate(name, survey, **options)
        if self.last is None or self.last.variant is None:
            return self.last and self.last.trial.reason.removeprefix("not tried: ")
        return self.last.variant.files[self.path].decode()


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    monkeypatch.setattr(candidates.system, "describe", lambda *_: MACHINE)
    monkeypatch.setattr(candidates, "free_bytes", lambda: 10**10)


@pytest.fixture
def script(tmp_path):
    return Script(tmp_path)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("m.compile()\n", "m.compile(jit_compile=True)\n"),
        ("é = m.compile('sgd', jit_compile = flag)  # why\n", "é = m.compile('sgd', jit_compile = True)  # why\n"),
        (
            "m.compile(\n  'sgd',\n  'mse',  # why\n)\n",
            "m.compile(\n  'sgd',\n  'mse',  # why\n  jit_compile=True,\n)\n",
        ),
        ("m.compile('sgd',\n          'mse')", "m.compile('sgd',\n          'mse',\n          jit_compile=True)"),
        ("m.compile(\n    'sgd', 'mse'\n)\n", "m.compile(\n    'sgd', 'mse', jit_compile=True\n)\n"),
    ],
)
def test_an_argument_is_added_in_the_calls_own_layout(script, before, after):
    assert script(before).edited("jit_compile=True", script.fit()) == after


@pytest.mark.parametrize(
    ("encoding", "ending", "head"), [("utf-8-sig", "\r\n", ""), ("latin-1", "\n", "# coding: latin-1")]
)
def test_a_files_encoding_and_line_endings_are_kept(script, encoding, ending, head):
    survey = script(f"{head}\n# é\nm.compile()\n").fit()
    script.path.write_bytes(script.source.replace("\n", ending).encode(encoding))
    edited = script.candidate("jit_compile=True", survey).variant.files[script.path]
    assert edited == script.path.read_bytes().replace(b"()", b"(jit_compile=True)")


@pytest.mark.parametrize(
    ("call", "edited"),
    [
        ("m.compile(**options)", 'm.compile(**{**options, "jit_compile": True})'),
        (
            "m.compile(*args, **vars(config), loss=l)",
            'm.compile(*args, **{**vars(config), "jit_compile": True}, loss=l)',
        ),
        ("m.compile(jit_compile=config.xla)", "m.compile(jit_compile=True)"),
    ],
)
def test_a_setting_that_arrives_from_elsewhere_still_gets_an_edit(script, call, edited):
    assert script(call).edited("jit_compile=True", script.fit()) == edited


def test_an_edit_in_an_installed_package_is_for_the_second_patch(tmp_path):
    (package := tmp_path / "site-packages" / "trainer").mkdir(parents=True)
    script = Script(package)("m.compile()")
    assert script.edited("jit_compile=True", script.fit()) and script.last.part == Part.PACKAGE


def test_steps_per_execution_divides_the_limits_and_never_starves_a_callback(script):
    script("m.compile()\nm.fit()\n")
    assert "(steps_per_execution=25)" in script.edited("steps_per_execution=25", script.fit(limits=(100, 75)))
    hearing = script.fit(replace(KERAS_3, batch_callbacks=("Warmup",)))
    assert script.edited("steps_per_execution=32", hearing) == "callback Warmup runs on every batch"
    assert script.edited("steps_per_execution=32", script.fit(replace(KERAS_3, strategy="MirroredStrategy"))) is None


def test_xla_is_set_on_a_decorator(script):
    survey = Survey(calls=(Call("function", CallPlace(str(script.path), 1), 1),))
    assert (
        script("@tf.function\ndef step(): ...\n")
        .edited("jit_compile=True", survey)
        .startswith("@tf.function(jit_compile=True)\n")
    )


CHAIN = """
from tensorflow import keras
data = (
    source()
    .map(decode)
    .map(flip)
    .batch(8)
)
"""
RANDOM = {"random": True}
STAGES = ("source", "TensorSlice"), ("source().map", "Map"), ("decode).map", "Map", RANDOM), ("batch", "Batch")


def test_a_cache_goes_after_the_last_stage_that_is_not_random(script):
    edited = script(CHAIN).edited("cache", script.pipeline(*STAGES))
    assert edited == script.source.replace("(decode)\n", "(decode)\n    .cache()\n")


def test_only_a_map_that_is_not_random_is_made_parallel_and_tensorflow_is_imported(script):
    expected = script(CHAIN).source.replace("(decode)", "(decode, num_parallel_calls=tf.data.AUTOTUNE)")
    assert script.edited("parallel map", script.pipeline(*STAGES)) == expected.replace(
        "keras\n", "keras\nimport tensorflow as tf\n"
    )


def test_no_cache_goes_where_the_same_line_also_makes_random_data_or_where_it_would_not_fit(script):
    survey = script(CHAIN).pipeline(*STAGES)
    shuffled = script.pipeline(("source", "Shuffle"), STAGES[1])
    shared = replace(survey, pipelines=(*survey.pipelines, *shuffled.pipelines))
    assert "would freeze" in script.edited("cache", shared)
    large = script.pipeline(STAGES[0], (*STAGES[1], {"cardinality": 10**6, "element_bytes": 10**5}))
    assert "100 GB" in script.edited("cache", large)


def test_a_cache_of_unknown_size_is_the_users_call_and_each_pipeline_is_judged_by_itself(script):
    script("train = lines().map(decode)\nvalidation = rows().batch(8).map(decode)\n")
    train = script.pipeline(("lines", "Range", {"pass_bytes": None}), ("lines().map", "Map", {"pass_bytes": None}))
    validation = script.pipeline(("rows", "Range"), ("batch(8).map", "Map"))
    script.edited("cache", train)
    assert script.last.verdict.question == "Does a whole pass over the Map stage (train.py:1) fit in memory?"
    both = Survey(pipelines=(*train.pipelines, *validation.pipelines))
    assert script.edited("cache", both) == script.source[:-1] + ".cache()\n" and script.last.verdict.is_safe


def test_a_shuffle_is_moved_after_the_cache(script):
    script("data = source()\ndata = data.shuffle(N, seed=1)\ndata = data.map(decode)  # slow\n")
    survey = script.pipeline(("source", "Range"), ("shuffle", "Shuffle"), ("map", "Map"))
    assert "Shuffle stage (train.py:2) shuffles" in script.edited("cache", survey)
    assert (
        script.edited("cache, then shuffle", survey)
        == "data = source()\ndata = data.map(decode).cache().shuffle(N, seed=1)  # slow\n"
    )


def test_prefetch_ends_the_pipeline_with_the_files_own_name_for_autotune(script):
    script("AUTOTUNE = -1\nfit(source().batch(8))\n")
    assert "fit(source().batch(8).prefetch(AUTOTUNE))" in script.edited(
        "prefetch", script.pipeline(("source", "Range"), ("batch", "Batch"))
    )


@pytest.mark.parametrize(
    ("keras", "constructor", "change"),
    [
        ("3.9", "super().__init__()", ("super().__init__()", "super().__init__(workers=4)")),
        ("3.9", "super().__init__(**kwargs)", ("Rows(8)", "Rows(8, workers=4)")),
        ("3.9", "self.n = n", ("self.n = n", "super().__init__(workers=4)\n        self.n = n")),
        ("2.15", "self.n = n", ("fit(rows)", "fit(rows, workers=4)")),
    ],
)
def test_workers_go_where_each_keras_takes_them(script, keras, constructor, change):
    script(
        f"class Rows(Base):\n    def __init__(self, n, **kwargs):\n        {constructor}\nrows = Rows(8)\nm.fit(rows)\n"
    )
    fit = Fit(keras=keras, data="sequence")
    made = Choice("sequence_made", "", script.site("Rows"))
    choices = made, Choice("sequence_class", "Rows", CallPlace(str(script.path), 2))
    assert script.edited("workers=4", script.fit(fit, choices=choices)) == script.source.replace(*change)


def test_predict_becomes_predict_on_batch_only_for_single_batches(script):
    call = Call("predict", script("q = m.predict(state[None], verbose=0)[0]\n").site("predict"), 50, one_batch=True)
    assert script.edited("predict_on_batch", Survey(calls=(call,))) == "q = m.predict_on_batch(state[None])[0]\n"
    assert script.edited("predict_on_batch", Survey(calls=(replace(call, one_batch=False),))) is None


LOOP = """
import tensorflow as tf

# Train.
for epoch in range(3):
    for x, y in data:
        # Forward.
        with tf.GradientTape() as tape:
            loss = cost(y, model(x))
        grads = tape.gradient(loss, model.weights)
        optimizer.apply_gradients(zip(grads, model.weights))
        losses.append(loss)
"""
EXTRACTED = """import tensorflow as tf


@tf.function
def train_step(y, x):
    with tf.GradientTape() as tape:
        loss = cost(y, model(x))
    grads = tape.gradient(loss, model.weights)
    optimizer.apply_gradients(zip(grads, model.weights))
    return loss


# Train.
for epoch in range(3):
    for x, y in data:
        # Forward.
        loss = train_step(y, x)
        losses.append(loss)
"""
STEP = """
import tensorflow as tf
def step(x):
    with tf.GradientTape() as tape:
        loss = cost(model(x))
    optimizer.apply_gradients(tape.gradient(loss))
for epoch in range(9):
    step(batch())
"""


def graph_step(script):
    return script.edited(
        "tf.function round the step", Survey(calls=(Call("eager_step", script.site("apply_gradients"), 9),))
    )


def test_an_eager_step_is_decorated_or_lifted_out_of_its_loop(script):
    assert graph_step(script(STEP)) == script.source.replace("def ", "@tf.function\ndef ")
    assert graph_step(script(LOOP)) == EXTRACTED


def test_a_step_is_left_eager_where_a_graph_would_do_something_else(script):
    assert "calls print" in graph_step(script(STEP.replace("model(x)", "print(x)")))


def test_precision_goes_down_only_when_allowed_and_up_where_the_machine_lacks_the_type(script):
    survey = script("import keras\nimport numpy\n\nm.compile()\nm.fit()\n").fit()
    assert "--allow-precision" in script.edited("mixed_bfloat16", survey)
    assert 'numpy\n\nkeras.mixed_precision.set_global_policy("mixed_bfloat16")\n' in script.edited(
        "mixed_bfloat16", survey, allow_precision=True
    )
    policy = Choice("policy", "mixed_float16", script("set_global_policy(POLICY)").site("set_global_policy"))
    assert script.edited("float32", Survey(choices=(policy,))) == 'set_global_policy("float32")'
    assert script.edited("float32", Survey(choices=(replace(policy, value="mixed_bfloat16"),))) is None


def test_advice_from_a_profile_is_tried_at_its_line_though_a_kept_change_has_moved_that(script):
    script("for step in steps:\n    train()\n    gc.collect()\n")
    place = CallPlace(str(script.path), 3)
    change = Change(
        name="no collect", place=place, edits=(RemoveStatement(place, "collect"),), side_effect="it may grow"
    )
    profile = Profile(None, Workload(), [Proposal(RULES["no-collect"], change)], {}, None)
    kept = {script.path: b"import os\n\n" + script.path.read_bytes()}
    edited = script.edited("no collect", Survey(), files=kept, profile=profile)
    assert edited == "import os\n\nfor step in steps:\n    train()\n"
    assert (script.last.trial.where.line, script.last.verdict.question) == (3, "Is it all right that it may grow?")


def test_a_lifted_step_returns_only_what_is_read_afterwards(script):
    reshaping = LOOP.replace("loss = cost(y,", "x = flat(x)\n            loss = cost(y,")
    assert "    return loss\n" in graph_step(script(reshaping))
    assert "    return loss, x\n" in graph_step(script(reshaping.replace("append(loss)", "append((loss, x))")))


def test_xla_is_not_tried_where_keras_would_ignore_it(script):
    script = script("m.compile()")
    reason = script.edited("jit_compile=True", script.fit(stops_xla="RandomRotation"))
    assert reason == "Keras ignores it, since the model's RandomRotation layer lacks XLA"


def test_a_policy_goes_in_the_script_where_a_library_calls_fit(script):
    script("import keras\ntrain()\n")
    fit = FitCall(KERAS_3, CallPlace("/lib/site-packages/trainer/fit.py", 9), 100)
    assert "set_global_policy" in script.edited("mixed_bfloat16", Survey(fits=(fit,)), allow_precision=True)


@pytest.mark.parametrize(("source", "is_cached"), [("Tensor", True), ("TensorSlice", False)])
def test_windows_that_a_library_cuts_from_one_repeated_array_are_cached(script, source, is_cached):
    place = vars(script("data = windows(series)\n").site("windows"))
    sized = {"cardinality": 100, "element_bytes": 1000}
    stages = (
        Stage("ParallelMap", None, **place, **sized),
        Stage("Zip", 0, **place, **sized),
        Stage("Repeat", 1, **place, count=-1),
        Stage(source, 2, **place),
        Stage("Range", 1, **place, **sized),
    )
    edited = script.edited("cache", Survey(pipelines=(stages,)))
    assert (edited == "data = windows(series).cache()\n") == is_cached
