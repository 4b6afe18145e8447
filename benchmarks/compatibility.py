"""Check `run` and `attach` against other environments: `python -m benchmarks.compatibility PYTHON...`.

`--rasa PATH` also profiles `rasa train nlu` on Rasa's own sample project, with its telemetry off.
"""

from __future__ import annotations

import argparse
import math
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.processes import script
from tests.recorded import analyzed, counts_of, expected_loops, record_each, tfscope

ENDLESS = """
import numpy as np, tensorflow as tf
model = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(1)])
model.compile("sgd", "mse")
ready = tf.keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: epoch or print("ready", flush=True))
model.fit(np.ones((3200, 4)), np.ones((3200, 1)), epochs=10**6, verbose=0, callbacks=[ready])
"""
RASA_EPOCHS, RASA_BATCH = 40, 16
RASA_CONFIG = f"""
recipe: default.v1
assistant_id: check
language: en
pipeline:
- name: WhitespaceTokenizer
- name: CountVectorsFeaturizer
- {{name: DIETClassifier, epochs: {RASA_EPOCHS}, batch_size: {RASA_BATCH}, batch_strategy: sequence}}
"""


def check(python: str, directory: Path) -> None:
    """A loop that a release cannot run, such as Estimator's after 2.15, is left out."""
    expected = {name: counts for name, counts in expected_loops().items() if name != "marked_by_hand"}
    recorded = record_each(directory, [f"loops:{name}" for name in expected], python)
    found = {name: counts_of(each) for name, each in zip(expected, recorded.values(), strict=True) if each}
    wrong = {name: counts for name, counts in found.items() if counts != expected[name]}
    with script(directory, ENDLESS, python=python, stderr=subprocess.DEVNULL) as job:
        job.stdout.readline()
        tfscope("attach", job.pid, "--duration", 4, "-o", directory / "attached")
    report = analyzed(directory / "attached")
    facts, steps = report["environment"], report["steps"]
    print(f"TensorFlow {facts.get('tensorflow')} on Python {facts.get('python')}")
    print(f"  run: {len(found) - len(wrong)} of the {len(found)} loops that ran are exact", *wrong.items())
    print(f"  did not run: {', '.join(name for name in expected if name not in found)}")
    print(f"  attach: {steps['count']} steps from the {steps['source']}, {len(report['ops'])} ops traced", flush=True)


def check_rasa(rasa: Path, directory: Path) -> None:
    [project] = rasa.parent.parent.glob("lib/*/site-packages/rasa/cli/initial_project")
    shutil.copytree(project, directory, dirs_exist_ok=True)
    (directory / "config.yml").write_text(RASA_CONFIG)
    environment = {**os.environ, "RASA_TELEMETRY_ENABLED": "false"}
    tfscope("run", "-q", "-o", directory / "r", "--", rasa, "train", "nlu", cwd=directory, env=environment, check=True)
    steps = math.ceil((directory / "data/nlu.yml").read_text().count("\n    - ") / RASA_BATCH) * RASA_EPOCHS
    print(f"Rasa: expecting {steps} steps in {RASA_EPOCHS} epochs\n{tfscope('analyze', directory / 'r').stdout}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="*")
    parser.add_argument("--rasa", type=Path)
    options = parser.parse_args()
    for python in options.pythons:
        with tempfile.TemporaryDirectory() as directory:
            check(python, Path(directory))
    if options.rasa:
        with tempfile.TemporaryDirectory() as directory:
            check_rasa(options.rasa, Path(directory))


if __name__ == "__main__":
    main()
