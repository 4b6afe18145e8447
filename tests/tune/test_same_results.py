"""Whether a patched job learns the same, judged on real TensorFlow."""

import pytest

from tests.sandboxes import any_sandbox
from tests.tune.copies import JOBS, TF_KERAS, CheckedJob, on_backend
from tfscope.analyzers.compare.results import sameness

pytestmark = [any_sandbox, pytest.mark.slow, pytest.mark.timeout(600)]
SAME = ("identical", "rounding")
XLA = ("jit_compile=False", "jit_compile=True")
MIXED = ("layers = keras.layers", "layers = keras.layers\nkeras.mixed_precision.set_global_policy('mixed_bfloat16')")


def compiled(name, options=""):
    return f"def {name}(", f"@tf.function({options})\ndef {name}("


@pytest.fixture(scope="module")
def dropout(tmp_path_factory):
    return CheckedJob(tmp_path_factory.mktemp("dropout"), "dropout.py", "keras")


def assert_xla_and_mixed_precision_are_rounding(job):
    same = job.sameness(XLA)
    assert (same.results, same.steps) == ("rounding", 48), same
    assert "XLA is on" in job.logs()[-1]
    same = job.sameness(MIXED, precision=True)
    assert same.results == "rounding", same


def test_with_dropout_xla_and_mixed_precision_are_rounding(dropout):
    assert_xla_and_mixed_precision_are_rounding(dropout)


def test_they_are_rounding_in_keras_2_too(tmp_path):
    assert_xla_and_mixed_precision_are_rounding(CheckedJob(tmp_path, "dropout.py", "tf_keras", environment=TF_KERAS))


def test_another_dropout_rate_is_changed_even_in_mixed_precision(dropout):
    same = dropout.sameness(MIXED, ("Dropout(0.3)", "Dropout(0.32)"), precision=True)
    assert (same.results, same.detail) == ("changed", "in step 1 a dropout rate is 0.32, not 0.3")


def test_xla_stays_on_under_determinism_and_with_many_steps_in_a_call(dropout):
    variant = dropout.patched(("jit_compile=False", "jit_compile=True, steps_per_execution=4"))
    check = dropout.laboratory.check(variant, dropout.check, "deterministic")
    assert "XLA is on" in dropout.logs()[-1]
    assert sameness(dropout.check.observed, check.observed).results == "rounding"
    assert [each.step for each in check.observed.snapshots if each.given] == list(range(4, 49, 4))


def test_a_fit_on_jax_is_the_same_with_many_steps_in_a_call(tmp_path):
    job = CheckedJob(tmp_path, "dropout.py", "keras", environment=on_backend("jax"))
    same = job.sameness(("jit_compile=False", "jit_compile=True, steps_per_execution=4"))
    assert (same.results in SAME, same.steps) == (True, 48), same


@pytest.mark.parametrize(
    ("backend", "edit", "expected"),
    [
        ("jax", ("", ""), "identical"),
        ("torch", ("", ""), "identical"),
        ("jax", ("shuffle=True", "shuffle=False"), "changed"),
        ("jax", ("    def __len__", "    def on_epoch_end(self):\n        pass\n\n    def __len__"), "changed"),
    ],
)
def test_workers_may_shift_the_batches_only_where_their_order_is_random(tmp_path, backend, edit, expected):
    source = tmp_path / "batches.py"
    source.write_text((JOBS / "batches.py").read_text().replace(*edit))
    job = CheckedJob(tmp_path, source, environment=on_backend(backend))
    same = job.sameness(("Batches()", "Batches(workers=4)"))
    assert same.results == expected, same


def test_a_fit_on_pytorch_is_compared_by_its_updates(tmp_path):
    job = CheckedJob(tmp_path, "dropout.py", "keras", environment=on_backend("torch"))
    variant = job.patched(("Dense(4)", "Dense(4, kernel_constraint=keras.constraints.MaxNorm(1.2))"))
    same = sameness(job.check.observed, job.laboratory.check(variant, job.check).observed)
    assert (same.results, same.detail) == ("changed", "in step 1 the weights get another update")


def test_a_compiled_vae_is_the_same_unless_it_freezes_a_draw_or_draws_otherwise(tmp_path):
    job = CheckedJob(tmp_path, "vae.py")
    lifted = (
        ("def step(", "def sample(like):\n    return tf.random.normal(tf.shape(like))\n\n\ndef step("),
        ("tf.random.normal(\n            tf.shape(mean),\n        )", "sample(mean)"),
    )
    same = job.sameness(*lifted, compiled("step", "jit_compile=True"))
    assert (same.results, same.steps) == ("rounding", 32), same
    frozen = ("x + jitter", "x + np.random.normal(0, 0.1, 12).astype('float32')")
    same = job.sameness(compiled("step"), frozen, ('np.random.normal(0, 0.1, 12).astype("float32"))', "0)"))
    assert same.results == "changed" and "tracing has frozen a draw" in same.detail, same
    same = job.sameness(compiled("step"), ("noise = tf.random.normal(", "noise = generator.normal("))
    assert same.results == "unknown" and same.question.endswith("?"), same


def test_a_compiled_gan_is_the_same_unless_it_freezes_a_draw(tmp_path):
    job = CheckedJob(tmp_path, "gan.py")
    same = job.sameness(compiled("step"))
    assert (same.results in SAME, same.steps) == (True, 200), same
    same = job.sameness(compiled("step"), ("critic(real)", "critic(real_points())"), ("step(real_points())", "step(0)"))
    assert same.results == "changed" and "tracing has frozen a draw" in same.detail, same


def test_a_compiled_agent_is_the_same_unless_it_freezes_a_draw(tmp_path):
    job = CheckedJob(tmp_path, "agent.py")
    steps = compiled("act", "jit_compile=True"), compiled("learn", "reduce_retracing=True")
    passed_in = (
        ("act(state):", "act(state, noise):"),
        ('+ np.random.normal(0, 1, 2).astype("float32")', "+ noise"),
        ("states[-1:])", "states[-1:]), np.random.normal(0, 1, 2).astype('float32')"),
    )
    same = job.sameness(*steps, *passed_in)
    assert (same.results in SAME, same.steps) == (True, 30), same
    same = job.sameness(*steps)
    assert same.results == "changed" and "tracing has frozen a draw" in same.detail, same


def test_a_cache_that_freezes_the_augmentation_is_changed(tmp_path):
    job = CheckedJob(tmp_path, "augmented.py")
    variant = job.patched(("data.batch(8)", "data.batch(8).cache()"))
    same = sameness(job.check.observed, job.laboratory.check(variant, job.check).observed)
    assert (same.results, same.detail) == ("changed", "it caches a stage that draws at random")
