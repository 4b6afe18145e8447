"""Rehearsals of real jobs that do something new later on."""

import pytest

from tests.sandboxes import any_sandbox
from tests.tune.copies import TF_KERAS, CheckedJob
from tfscope.report.tuning import Rehearsal
from tfscope.tune.rehearsal import Rehearsals, Rehearsed

pytestmark = [any_sandbox, pytest.mark.slow, pytest.mark.timeout(900)]
AMPLE_S = 600


def rehearser(directory, source, *arguments, **options):
    """Return a function that rehearses the job with some replacements in its source."""
    job = CheckedJob(directory, source, *arguments, to_the_end=False, **options)
    rehearsals = Rehearsals(job.laboratory, job.original, job.check)
    return lambda *replacements, seconds=AMPLE_S: rehearsals.run(job.patched(*replacements), False, seconds)


@pytest.fixture(scope="module")
def fits(tmp_path_factory):
    return rehearser(tmp_path_factory.mktemp("fits"), "late_fit.py", "keras")


@pytest.fixture(scope="module")
def loop(tmp_path_factory):
    return rehearser(tmp_path_factory.mktemp("loop"), "late_loop.py")


def test_a_right_patch_is_rehearsed_through_every_fit_and_kind_of_data(fits):
    patch = (
        ("jit_compile=False", "jit_compile=True, steps_per_execution=5"),
        (".batch(20).repeat()", ".cache().batch(20).repeat().prefetch(2)"),
        ("batch_size=10", "batch_size=500"),
    )
    assert fits(*patch) == Rehearsed(Rehearsal(complete=True, epochs=31, of_epochs=31, fits=5), None)


@pytest.mark.parametrize(
    ("old", "new", "difference", "epochs"),
    [
        (", run_eagerly=True", "", "in epoch 7 the loss is", 6),
        (".map(label)", ".map(label).cache()", "in epoch 10 the loss is", 9),
        ("jit_compile=False", "steps_per_execution=32", "its third fit takes 96 steps, not 30", 24),
        ("jit_compile=False", "steps_per_execution=10", "it predicts 200 rows, not 100", 30),
    ],
)
def test_a_fit_that_goes_wrong_later_is_found(fits, old, new, difference, epochs):
    rehearsed = fits((old, new))
    assert rehearsed.difference.startswith(difference)
    assert (rehearsed.coverage.complete, rehearsed.coverage.epochs) == (False, epochs)


def test_keras_2_is_rehearsed_too_and_stops_at_its_limits(tmp_path):
    rehearse = rehearser(tmp_path, "late_fit.py", "tf_keras", environment=TF_KERAS)
    rehearsed = rehearse(("jit_compile=False", "jit_compile=True, steps_per_execution=32"))
    assert rehearsed == Rehearsed(Rehearsal(complete=True, epochs=31, of_epochs=31, fits=5), None)


def test_a_step_that_is_traced_for_each_trainable_set_is_rehearsed_to_the_end(loop):
    rehearsed = loop(("def step", "@tf.function\ndef step"), ("def error", "@tf.function(jit_compile=True)\ndef error"))
    assert rehearsed == Rehearsed(Rehearsal(complete=True, epochs=42, of_epochs=42, fits=0), None)


def test_a_step_that_is_traced_once_never_unfreezes(loop):
    rehearsed = loop(("def step", "@tf.function\ndef step"), ("base.trainable)", "None)"))
    assert rehearsed.difference == "in epoch 21 it trains 2 variables, not 4"


def test_a_later_crash_is_a_difference(loop):
    rehearsed = loop(("base.trainable = True", "base.trainable = int('yes')"))
    assert rehearsed.difference.startswith("it fails in epoch 21: ValueError")


def test_a_rehearsal_with_no_time_covers_nothing(loop):
    assert loop(seconds=0) == Rehearsed(Rehearsal(complete=False, epochs=0, of_epochs=None, fits=0), None)


def test_the_memory_of_a_cache_is_projected_from_the_files(tmp_path):
    rehearsed = rehearser(tmp_path, "large_files.py")((".batch(2)", ".cache().batch(2)"))
    assert rehearsed.difference == "it would need about 40,000 GB more memory"
