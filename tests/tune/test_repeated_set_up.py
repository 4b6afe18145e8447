"""The edits that skip set-up and needless work, checked in real copies."""

from dataclasses import replace

import pytest

from tests.sandboxes import any_sandbox
from tests.tune.copies import JOBS, TF_KERAS, CheckedJob
from tfscope.analyzers.rules import edits
from tfscope.assumptions.judge import SourceJudge
from tfscope.editing.apply import apply_edits
from tfscope.tune.candidates import Candidates, Wishes
from tfscope.tune.patches import Project
from tfscope.tune.versions import Version

pytestmark = [any_sandbox, pytest.mark.slow, pytest.mark.timeout(600)]
ON_BOTH = pytest.mark.parametrize("environment", [{}, TF_KERAS], ids=["Keras 3", "Keras 2"])


def candidates_of(job):
    candidates = Candidates(Project(job.path.parent), Wishes())
    original = Version.original(job.original, job.check)
    return candidates, original, {each.trial.name: each for each in candidates.after(original, job.check)}


@ON_BOTH
def test_compiling_and_loading_once_give_the_same_updates(tmp_path, environment):
    job = CheckedJob(tmp_path, "repeated_set_up.py", environment=environment)
    candidates, original, found = candidates_of(job)
    patched = candidates.together(original, [found["compile once"], found["load the model once"]])
    same = job.referee.check(patched, False)[1]
    assert (same.results, same.steps) == ("identical", 48)


@ON_BOTH
def test_integer_labels_larger_validation_batches_and_no_autotuner_give_the_same_updates(tmp_path, environment):
    source = tmp_path / "without_teacher.py"
    text = (JOBS / "repeated_set_up.py").read_text().replace(", shuffle=False", "")
    source.write_text(text.replace('keras.models.load_model("teacher.keras")', "teacher"))
    job = CheckedJob(tmp_path, source, environment=environment)
    fit = job.check.survey.fits[0].place
    all_edits = [
        *candidates_of(job)[2]["integer labels"].change.edits,
        edits.SetEvaluationBatch(fit, "fit", 128),
        edits.FitWithoutAutotuner(fit),
    ]
    edited = apply_edits(all_edits, SourceJudge({str(job.path): job.source}.get, [str(job.path)]))
    same = job.referee.check(replace(job.original, files={job.path: edited.files[str(job.path)]}), False)[1]
    assert edited.verdict.is_safe and same.results in ("identical", "rounding") and same.steps == 48
