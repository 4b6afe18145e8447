"""The recorder makes a rule's edit, and the report shows it."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.recorded import analyzed, tfscope
from tests.written import KERAS_3, workload
from tfscope.analyzers.advice import findings_in
from tfscope.analyzers.facts import Job
from tfscope.analyzers.symptoms.input import InputWait
from tfscope.analyzers.timeline import Blame
from tfscope.collectors.source.lines import Sources
from tfscope.live.source_edits import notes_for
from tfscope.recording.model_notes import Choice, Fit
from tfscope.recording.notes import CallPlace, Site
from tfscope.recording.verdicts import Judgement
from tfscope.report.findings import Where
from tfscope.storage.load import load

EAGER = "model = build()\nmodel.compile('sgd', run_eagerly=True)\nmodel.fit(data)\n"
STEP = """import tensorflow as tf
for rows in data:
    with tf.GradientTape() as tape:
        loss = cost(rows)
        loss *= cost(print(loss))
    optimizer.apply_gradients(tape.gradient(loss))
"""


def eager_fit(file):
    fit = replace(KERAS_3, run_eagerly=True, choices=(Choice("compile", "", CallPlace(str(file), 2)),))
    site = Site(0, "train", "step", str(file), 3, "<module>", "fit", eager=True)
    return workload({Blame("framework", Where(str(file), 3, "<module>")): 9}, fit=fit, sites={0: site})


def first_finding(work, sources=None):
    sources = sources or Sources(os.getpid())
    work = replace(
        work,
        lines={(each.file, each.line): each for each in sources.cite((site.file, 1) for site in work.sites.values())},
    )
    notes = list(notes_for(work, sources))
    judgements = [each for each in notes if isinstance(each, Judgement)]
    return findings_in(Job.recorded(work, judgements), [each for each in notes if each not in judgements])[0]


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my models").mkdir()
    return tmp_path / "my models" / "train.py"


@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("latin-1", "\n")])
def test_the_diff_is_the_same_however_the_file_was_saved(file, encoding, ending):
    first_line = "# coding: latin-1" if encoding == "latin-1" else "# train"
    file.write_bytes(
        EAGER.replace("model = build()", first_line).replace("data", "données").replace("\n", ending).encode(encoding)
    )
    assert first_finding(eager_fit(file)).diff.splitlines() == [
        "--- a/my models/train.py\t",
        "+++ b/my models/train.py\t",
        "@@ -1,3 +1,3 @@",
        f" {first_line}",
        "-model.compile('sgd', run_eagerly=True)",
        "+model.compile('sgd', run_eagerly=False)",
        " model.fit(données)",
    ]


def test_the_diff_is_of_the_file_as_it_ran_and_not_as_it_was_saved_since(file):
    file.write_text(EAGER)
    sources = Sources(os.getpid())
    sources.cite([(str(file), 2)])
    file.write_text("something = 'else'\n")
    assert "+model.compile('sgd', run_eagerly=False)" in first_finding(eager_fit(file), sources).diff


def test_a_secret_beside_the_edit_is_masked(file):
    file.write_text(EAGER.replace("build()", "build(password='hunter2')"))
    diff = first_finding(eager_fit(file)).diff
    assert "password=" in diff and "hunter2" not in diff


def test_a_setting_that_may_arrive_through_kwargs_gets_a_diff(file):
    file.write_text("\nmodel.compile(**options)\n")
    assert '+model.compile(**{**options, "run_eagerly": False})' in first_finding(eager_fit(file)).diff


def test_a_notebooks_cell_gets_a_diff():
    sources = Sources(os.getpid())
    sources.add_cell("/tmp/ipykernel_1/2.py", EAGER, 7)
    assert "+model.compile('sgd', run_eagerly=False)" in first_finding(eager_fit("<cell 7>"), sources).diff


@pytest.mark.parametrize(
    "source",
    [None, "def broken(:\n", "\nprepare(model)\n", EAGER + "\n" * 5000],
    ids=["missing", "broken", "helper", "long"],
)
def test_advice_stands_without_a_diff_where_the_call_cannot_be_edited(file, source):
    if source:
        file.write_text(source)
    finding = first_finding(eager_fit(file))
    assert finding.diff is None
    assert finding.fix.startswith("Compile the model without run_eagerly=True. It is unknown whether that keeps")


def test_an_edit_that_would_be_wrong_is_not_shown_or_offered_to_tune_and_the_finding_says_why(file):
    file.write_text(STEP)
    names = ("gradient", "apply_gradients")
    sites = {id: Site(id, "train", name, str(file), 6, "<module>", eager=True) for id, name in enumerate(names)}
    work = workload({Blame("framework", Where(str(file), 6, "<module>")): 9}, sites=sites, calls={0: 1000, 1: 1000})
    finding = first_finding(work)
    assert (finding.remedy.id, finding.remedy.tunable, finding.diff) == ("graph-step", False, None)
    assert "that is not safe, because the step calls print" in finding.fix


SEQUENCE = """import keras, numpy as np
class Rows(keras.utils.PyDataset):
    def __getitem__(self, index):
        return np.ones(9) * {}
rows = Rows()
keras.Sequential().fit(rows)
"""


@pytest.mark.parametrize(
    ("factor", "results", "ending"),
    [
        ("2", "identical", "PyDataset's __init__."),
        ("np.random.rand()", "changes", "calls np.random.rand (train.py:4)."),
    ],
)
def test_workers_are_said_to_keep_the_results_only_if_they_would(file, factor, results, ending):
    file.write_text(SEQUENCE.format(factor))
    choices = (
        Choice("sequence_class", "Rows", CallPlace(str(file), 3)),
        Choice("sequence_made", "", CallPlace(str(file), 5)),
    )
    work = workload(
        {Blame("input", Where(str(file), 4, "__getitem__", library="numpy")): 9},
        fit=replace(KERAS_3, data="sequence", choices=choices),
        sites={0: Site(0, "train", "step", str(file), 6, "<module>", "fit")},
    )
    finding = first_finding(work)
    assert (finding.remedy.id, finding.remedy.results) == ("workers", results) and finding.fix.endswith(ending)


def test_batches_that_only_a_trace_shows_to_be_made_in_python_name_no_library(file, monkeypatch):
    monkeypatch.setattr(InputWait, "traced_ops", {"EagerPyFunc": 9.0})
    work = workload(
        {Blame("input", Where(str(file), 4, "__getitem__", stage="Generator")): 9},
        fit=replace(KERAS_3, data="sequence"),
    )
    assert "mostly in code that lets other threads run" in first_finding(work).evidence


JOB = """import numpy as np
import tensorflow as tf
import {} as keras

tf.config.threading.set_intra_op_parallelism_threads(1)
tf.config.run_functions_eagerly(False)
keras.mixed_precision.set_global_policy("float32")


class Rows(keras.utils.Sequence):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        return np.ones((8, 4), "float32"), np.ones((8, 1), "float32")


model = keras.Sequential([keras.Input((4,)), *(keras.layers.Dense(4) for _ in range(8)), keras.layers.Dense(1)])
model.compile("sgd", "mse", run_eagerly=True)
model.fit(Rows(), steps_per_epoch=60, verbose=0)
"""


@pytest.mark.parametrize("keras", ["keras", pytest.param("tf_keras", marks=pytest.mark.slow)])
def test_a_real_jobs_choices_are_placed_and_its_diff_applies(keras, tmp_path):
    (tmp_path / "train.py").write_text(JOB.format(keras))
    done = tfscope("run", "-q", "-o", "recording", "--", sys.executable, "train.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    [rank] = load([tmp_path / "recording"]).ranks
    fit = rank.latest(Fit)
    lines = {"threads": 5, "eagerly": 6, "policy": 7, "sequence_class": 14, "compile": 19}
    assert lines.items() <= {choice.name: choice.place.line for choice in fit.choices}.items()
    assert (fit.step_limits, fit.choice("policy").value) == ((60,), "float32")

    report = analyzed(tmp_path / "recording")
    [diff] = [finding["diff"] for finding in report["findings"] if finding["id"] == "eager-step"]
    subprocess.run(["git", "apply"], input=diff, text=True, cwd=tmp_path, check=True)
    assert (tmp_path / "train.py").read_text() == JOB.format(keras).replace("run_eagerly=True", "run_eagerly=False")
    assert not any("incomplete" in warning or "diffs" in warning for warning in report["warnings"])
