"""Only a change that is proved reaches the patch. One that only may be safe is left to the user."""

import re
import sys

import pytest

from tests.processes import tfscope
from tests.sandboxes import any_sandbox
from tests.tune.copies import JOBS
from tfscope.analyzers.facts import Job
from tfscope.render.tuning import tuning_blocks

pytestmark = [any_sandbox, pytest.mark.timeout(900)]
EAGER_FIT = """
    class Hook(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            if epoch == LATE:
                {}
    model.compile("sgd", "mse", run_eagerly=True)
    model.fit(x, y, batch_size=2, epochs=LATE + 3, callbacks=[Hook()], verbose=0)
"""
LOOP = """
    optimizer = keras.optimizers.SGD(0.01)
    weight = 1.0
    def step(rows, labels):
        with tf.GradientTape() as tape:
            loss = weight * tf.reduce_mean(tf.square(model(rows) - labels))
        optimizer.apply(tape.gradient(loss, model.weights), model.weights)
    for epoch in range(LATE + 3):
        if epoch == LATE:
            weight = {}
        for start in range(64):
            step(x[start : start + 1], y[start : start + 1])
"""
COMPILED = ("def step", "@tf.function\ndef step")


@pytest.mark.slow
def test_a_change_that_may_be_safe_has_a_question_and_its_own_patch_until_it_is_accepted(tuner):
    tuner.write(EAGER_FIT.format("eval('base').note = 1"))
    tuning = tuner.tune("eager-off")
    [trial] = tuning.trials
    assert (tuning.patch, tuning.speedup, trial.kept, trial.speedup.estimate) == (None, None, False, 2)
    assert trial.question == "Does train.py:16 leave alone what the step reads, once training has begun?"
    assert any(trial.question in str(block) and "--accept eager-off" in str(block) for block in tuning_blocks(tuning))
    accepted = tuner.tune("eager-off", accepted=["eager-off"])
    assert (accepted.trials[0].kept, accepted.trials[0].question) == (True, None)
    with open(accepted.patch, "rb") as main, open(trial.patch, "rb") as own:
        assert main.read() == own.read()


@pytest.mark.slow
def test_a_rehearsal_overrules_a_wrong_yes(tuner):
    tuner.write(EAGER_FIT.format("eval('base').trainable = False"))
    tuning = tuner.tune("eager-off", late=20, rehearses=True, accepted=["eager-off"])
    [trial] = tuning.trials
    assert (tuning.patch, trial.kept, trial.results) == (None, False, "changed") and "in epoch 22" in trial.reason


@pytest.mark.slow
def test_a_gain_that_is_not_confirmed_gives_no_patch(tuner):
    tuner.write(EAGER_FIT.format("pass"))
    tuner.ratios = [0.5, 1.0]
    tuning = tuner.tune("eager-off")
    assert (tuning.patch, tuning.speedup, tuning.trials[0].reason) == (None, None, "not confirmed: no gain")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("weight", "rehearses", "kept", "reason"),
    [
        ("1.0", True, True, "kept"),
        ("0.5", True, False, "in epoch 21"),
        ("0.5", False, False, "your call: step reads weight"),
    ],
)
def test_a_users_patch_that_could_freeze_something_has_to_be_rehearsed_to_the_end(
    tuner, weight, rehearses, kept, reason
):
    tuner.write(LOOP.format(weight))
    tuning = tuner.tune(late=20, rehearses=rehearses, patches=[tuner.patch("mine.patch", COMPILED)])
    [trial] = tuning.trials
    assert (trial.kept, bool(tuning.patch and tuning.rehearsal.complete)) == (kept, kept) and reason in trial.reason


def test_accept_takes_only_a_rule_or_a_patch(tmp_path):
    done = tfscope("tune", "--accept", "cashe", "--", "true", cwd=tmp_path)
    assert done.returncode == 2 and "--accept cashe: that is neither a rule nor a patch" in done.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--only", "cashe"], "--only cashe: there is no such rule"),
        (["--skip", "cashe"], "--skip cashe: there is no such rule"),
        (["--only", "vectorise"], "has no edit that tune can try"),
        (["--from", "missing"], "missing"),
    ],
)
def test_a_wrong_choice_is_refused_before_anything_runs(tmp_path, options, words):
    done = tfscope("tune", *options, "--", "true", cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, []) and words in done.stderr


def test_a_job_that_takes_no_step_is_told_of_caches_and_its_log(tmp_path):
    done = tfscope("tune", "-o", "out", "--", sys.executable, "-c", "print('restored from cache')", cwd=tmp_path)
    assert done.returncode == 2 and "clear that cache" in done.stderr
    assert "restored from cache" in (tmp_path / done.stderr.split()[-1]).read_text()


NOISE_PASSED_IN = (
    ("act(state):", "act(state, noise):"),
    ('+ np.random.normal(0, 1, 2).astype("float32")', "+ noise"),
    ("states[-1:])", "states[-1:]), np.random.normal(0, 1, 2).astype('float32')"),
    ("def act", "@tf.function\ndef act"),
    ("def learn", "@tf.function(reduce_retracing=True)\ndef learn"),
)


@pytest.mark.slow
@pytest.mark.parametrize(("job", "edits"), [("vae", [COMPILED]), ("gan", [COMPILED]), ("agent", NOISE_PASSED_IN)])
def test_a_patch_that_compiles_a_step_which_draws_is_kept_in_a_job_without_end(tuner, job, edits):
    source = (JOBS / f"{job}.py").read_text()
    tuner.path.write_text(re.sub(r"(?m)^for _ in range\(\d+\)", "for _ in range(10**7)", source))
    [trial] = tuner.tune(patches=[tuner.patch("compile.patch", *edits)]).trials
    assert (trial.kept, trial.reason) == (True, "kept")


@pytest.mark.slow
def test_fewer_threads_on_a_busy_machine_are_the_users_call_beside_a_patch(tuner, monkeypatch):
    monkeypatch.setattr(Job, "shares_its_cores", True)
    tuner.write(EAGER_FIT.format("pass"))
    tuning = tuner.tune("eager-off", "fewer-threads", late=1)
    threads = next(each for each in tuning.trials if each.remedy == "fewer-threads")
    assert tuning.patch and tuning.environment == {}
    assert (threads.kept, threads.patch) == (False, None) and "as busy" in threads.question
