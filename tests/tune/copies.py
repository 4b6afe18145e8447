"""Run small jobs, and patched versions of them, in real copies."""

import os
import sys
import time
from pathlib import Path

import pytest

from tfscope.trials.choice import choose
from tfscope.trials.copy import Place, Variant
from tfscope.tune.laboratory import Laboratory
from tfscope.tune.referee import Referee

JOBS = Path(__file__).with_name("jobs")
TF_KERAS = {"TF_USE_LEGACY_KERAS": "1"}


def on_backend(name):
    """Return the variables that run Keras on JAX or PyTorch, which are installed apart from TensorFlow."""
    packages = Path(sys.prefix, name, "site-packages")
    if not packages.is_dir():
        pytest.skip(f"{name} is not installed; `make test-slow` installs it")
    path = os.pathsep.join(filter(None, [str(packages), os.environ.get("PYTHONPATH")]))
    return {"KERAS_BACKEND": name, "PYTHONPATH": path}


class CheckedJob:
    """A job whose original has been checked, to its end or for its first steps."""

    def __init__(self, directory, source, *arguments, environment=(), to_the_end=True):
        self.source = (JOBS / source).read_text() if isinstance(source, str) else source.read_text()
        self.directory = directory
        self.path = directory / "job" / "train.py"
        self.path.parent.mkdir()
        self.path.write_text(self.source)
        place = Place(choose("auto", self.path.parent), self.path.parent, time.monotonic() + 3600)
        self.laboratory = Laboratory(place, directory)
        self.original = Variant([sys.executable, "train.py", *map(str, arguments)], {}, dict(environment))
        self.check = self.laboratory.scout(
            self.original, 0.0, lambda _: to_the_end, self.laboratory.new_log("original")
        )
        self.referee = Referee(self.laboratory, self.original, self.check)

    def patched(self, *replacements):
        """Each replacement is a text of the source, and what takes its place."""
        source = self.source
        for old, new in replacements:
            assert old in source
            source = source.replace(old, new)
        return Variant(self.original.command, {self.path: source.encode()}, self.original.environment)

    def sameness(self, *replacements, precision=False):
        return self.referee.check(self.patched(*replacements), precision)[1]

    def logs(self):
        return [path.read_text() for path in sorted((self.directory / "logs").iterdir())]
