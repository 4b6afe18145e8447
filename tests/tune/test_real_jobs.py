"""`tune` on real TensorFlow jobs."""

import json
import os
import shutil
import stat
import subprocess
import sys
import time

import pytest

from tests.processes import tfscope
from tests.recorded import JOBS
from tests.sandboxes import FIRST_ABI, LAYERS, OVERLAYS, any_sandbox, contents, listening
from tfscope.analyzers.compare.observed import RowKind
from tfscope.trials.copy import Place, Variant
from tfscope.tune.candidates import Candidates, Wishes
from tfscope.tune.laboratory import Laboratory
from tfscope.tune.patches import Project
from tfscope.tune.versions import Version

pytestmark = [any_sandbox, pytest.mark.timeout(900)]
FREEZE = """--- a/train.py
+++ b/train.py
@@ -28,3 +28,3 @@
 data = data.map(lambda x, y: (x + tf.random.normal([48]), y % 4))
-data = data.batch(8)
+data = data.batch(8).cache()
 model = keras.Sequential([keras.Input((48,)), keras.layers.Dense(4)])
"""


@pytest.fixture
def world(tmp_path):
    """Last week's results, which the job would overwrite."""
    for name in ("job/best.weights.h5", "out/best.keras", "out/log.csv", "out/checkpoints/step-1.index"):
        (path := tmp_path / "world" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("last week's\n" * 100_000)
    shutil.copy(JOBS / "tunable.py", tmp_path / "world/job/train.py")
    return tmp_path / "world"


def scouted(command, directory, sandbox, logs):
    laboratory = Laboratory(Place(sandbox, directory, time.monotonic() + 600), logs)
    variant = Variant([sys.executable, *map(str, command)])
    return Version.original(variant, laboratory.scout(variant, 0.1, lambda _: True, laboratory.new_log("original")))


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", [*OVERLAYS, *LAYERS, FIRST_ABI])
def test_a_whole_run_touches_no_checkpoint_or_server_and_no_cache_follows_the_augmentation(world, sandbox, tmp_path):
    before, project = contents(world), Project(world / "job")
    with listening() as ((_, port), was_called):
        original = scouted(["train.py", "keras", world / "out", port], world / "job", sandbox, tmp_path)
        assert (was_called(), contents(world) == before) == (False, True)
    check = original.check
    assert (check.survey.ended, check.steps, check.first_pass) == (True, 240, 20)
    assert [row.kind for row in check.observed.rows] == [RowKind.BATCH, RowKind.LOSS] * 240
    found = [each for each in Candidates(project, Wishes()).after(original, check) if each.variant]
    edited = {each.trial.name: each.variant.files.get(world / "job/train.py", b"").decode() for each in found}
    source = (JOBS / "tunable.py").read_text()
    assert edited["cache"] == source.replace("map(decode)", "map(decode).cache()")
    assert edited["parallel map"] == source.replace("map(decode)", "map(decode, num_parallel_calls=tf.data.AUTOTUNE)")


@pytest.mark.slow
@pytest.mark.parametrize("keras", ["keras", "tf_keras"])
def test_tune_hands_back_a_patch_that_applies_and_refuses_one_that_freezes_the_augmentation(world, keras, tmp_path):
    (tmp_path / "freeze.patch").write_text(FREEZE)
    # Larger photos make decoding most of the job, so that a noisy machine cannot hide the cache's gain.
    source = (world / "job/train.py").read_text().replace("(400, 400, 3)", "(700, 700, 3)")
    (world / "job/train.py").write_text(source.replace('print("offline")', 'print("offline")  # token=hunter2'))
    before, options = (
        contents(world),
        ["--json", "--budget", 360, "-o", tmp_path / "t", "--try", tmp_path / "freeze.patch"],
    )
    with listening() as ((_, port), was_called):
        command = [sys.executable, "train.py", keras, world / "out", port]
        done = tfscope(
            "tune", *options, "--", *command, cwd=world / "job", env={"TF_USE_LEGACY_KERAS": str(int(keras != "keras"))}
        )
        assert (done.returncode, was_called(), contents(world) == before) == (0, False, True), done.stderr
    tuning = json.loads(done.stdout)
    trials = {
        trial["name"]: trial for trial in reversed(tuning["trials"])
    }  # a cache after the augmentation is listed too
    assert (trials["freeze.patch"]["results"], trials["freeze.patch"]["kept"]) == ("changed", False)
    assert (trials["cache"]["results"], trials["cache"]["kept"], tuning["speedup"]["low"] > 1) == (
        "identical",
        True,
        True,
    )
    assert "token=***" in tuning["diff"] and "hunter2" not in done.stdout + done.stderr
    assert stat.S_IMODE(os.stat(tuning["patch"]).st_mode) == 0o600
    subprocess.run(["git", "apply", tuning["patch"]], cwd=world / "job", check=True)
    assert (world / "job/train.py").read_text().count(".cache()") == 1
