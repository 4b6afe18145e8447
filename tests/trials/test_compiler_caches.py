"""What XLA compiled in one copy is not compiled again in the next."""

import os
import sys
import time

import pytest

from tests.sandboxes import any_sandbox
from tfscope.trials.choice import choose
from tfscope.trials.compiler_caches import JAX_DIRECTORY, TENSORFLOW_FLAGS, CompilerCaches
from tfscope.trials.copy import Copy, Place, Variant

JOB = """import keras, numpy as np
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
model.compile("sgd", "mse", jit_compile=True)
model.fit(np.zeros((64, 4)), np.zeros((64, 2)), epochs=99, verbose=0)
"""


def lent(caches, directory, given=(), environment=()):
    variables = caches.lend(directory, dict(given), dict(environment))
    return variables, sorted(os.listdir(directory))


def test_only_copies_with_the_same_variables_share_entries(tmp_path):
    caches = CompilerCaches()
    lent(caches, tmp_path / "first")
    (tmp_path / "first/step").write_bytes(b"program")
    (tmp_path / "first/link").symlink_to(__file__)
    caches.collect(tmp_path / "first", {})
    assert lent(caches, tmp_path / "same")[1] == ["step"]
    assert lent(caches, tmp_path / "other", {"TF_ENABLE_ONEDNN_OPTS": "0"})[1] == []


def test_the_users_own_caches_and_flags_are_kept(tmp_path):
    caches = CompilerCaches()
    assert TENSORFLOW_FLAGS not in lent(caches, tmp_path / "unknown release")[0]
    caches.serves_tensorflow = True
    own = {JAX_DIRECTORY: "/mine", TENSORFLOW_FLAGS: "--tf_xla_persistent_cache_directory=/mine"}
    assert lent(caches, tmp_path / "own", environment=own)[0] == {}
    variables, _ = lent(caches, tmp_path / "flags", environment={TENSORFLOW_FLAGS: "--tf_xla_auto_jit=2"})
    assert variables[TENSORFLOW_FLAGS].startswith("--tf_xla_auto_jit=2 --tf_xla_persistent")


@pytest.mark.slow
@any_sandbox
def test_a_second_copy_finds_the_first_ones_program(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    caches = CompilerCaches()
    caches.serves_tensorflow = True
    place = Place(choose("auto", tmp_path), tmp_path, time.monotonic() + 250, caches=caches)
    variant = Variant(
        [sys.executable, "job.py"],
        environment={"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "device_executable_persistor=1"},
    )
    for name in ("first", "second"):
        with Copy(variant, place, tmp_path / f"{name}.log") as copy:
            copy.arrive()
            copy.turn(steps=2, enough_s=200)
    loaded = ["Loading cached entry" in (tmp_path / f"{name}.log").read_text() for name in ("first", "second")]
    assert loaded == [False, True]
