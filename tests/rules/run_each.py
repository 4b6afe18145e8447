"""Import TensorFlow once, and run each program in a fork of its own: python run_each.py DIRECTORY...

Each directory holds a train.py. It gets the process's id, and the model's weights and the program's `result`.
"""

import importlib
import multiprocessing
import os
import runpy
import sys
from pathlib import Path

import numpy as np
import tensorflow  # noqa: F401 - imported before the forks, but not started


def run(directory):
    os.chdir(directory)
    Path("pid").write_text(str(os.getpid()))
    if os.environ.get("TF_USE_LEGACY_KERAS") == "1":
        sys.modules["keras"] = importlib.import_module("tf_keras")
    names = runpy.run_path(os.path.join(directory, "train.py"), run_name="__main__")
    values = [*names["model"].get_weights(), names.get("result", 0)]
    np.save("outcome.npy", np.concatenate([np.ravel(np.asarray(each, "float64")) for each in values]))


if __name__ == "__main__":
    for each in sys.argv[1:]:
        child = multiprocessing.get_context("fork").Process(target=run, args=(each,))
        child.start()
        child.join()
