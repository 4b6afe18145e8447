"""Run all of `tune` on a real job, except that every change is said to be twice as fast."""

import subprocess
import sys
import textwrap
import time
from types import SimpleNamespace

from tfscope.analyzers.compare.turns import Log, Pair, Timing
from tfscope.analyzers.rules.catalogue import RULES
from tfscope.report.comparison import Ratio
from tfscope.tune import budget, session
from tfscope.tune.laboratory import Laboratory

# The first argument is the epoch or the step at which the job does something new.
PRELUDE = """\
import sys
import keras
import numpy as np
import tensorflow as tf

LATE = int(sys.argv[1])
keras.utils.set_random_seed(0)
x = np.random.randn(64, 4).astype("float32")
y = np.abs(x[:, :1])
base = keras.layers.Dense(4, "relu")
model = keras.Sequential([keras.Input((4,)), base, keras.layers.Dense(1)])
"""
NEVER = 10**7
BUDGET_S = 1000


class Tuner:
    def __init__(self, directory, monkeypatch):
        self.directory = directory
        self.path = directory / "train.py"
        self.ratios = []
        """The patched job's time over the original's, in the next timings. After those it is a half."""
        self._monkeypatch = monkeypatch
        monkeypatch.chdir(directory)
        monkeypatch.setattr(Laboratory, "profile", lambda *_: (None, None))
        monkeypatch.setattr(Laboratory, "_match", lambda *_: self._match())
        monkeypatch.setattr("tfscope.tune.first_look.CHECK", 0)
        monkeypatch.setattr(budget, "LEAST_S", 0.2)

    def _match(self):
        pairs = [Pair(Log(), Log())]
        return SimpleNamespace(time=self._timing, may_run_until=lambda _: None, pairs=pairs)

    def _timing(self, *_, **__):
        ratio = self.ratios.pop(0) if self.ratios else 0.5
        return Timing(Ratio(ratio, ratio * 0.9, ratio * 1.1), (1.0, ratio), 50, 5.0, 100, 3, 0.0, 0.0, 2, True, False)

    def write(self, source):
        self.path.write_text(PRELUDE + textwrap.dedent(source))

    def tune(self, *rules, late=NEVER, rehearses=False, **options):
        options |= {"only": rules} if rules else {"skipped": list(RULES)}
        self._monkeypatch.setattr(budget, "REHEARSAL", 1 / 4 if rehearses else 0)
        request = session.Request([sys.executable, "train.py", str(late)], budget_s=BUDGET_S, **options)
        return session.Session(request, time.monotonic(), lambda _: None).run()[0]

    def patch(self, name, *replacements):
        """Write a patch of the user's."""
        source = self.path.read_text()
        for old, new in replacements:
            assert old in source
            source = source.replace(old, new)
        project = session.Project(self.directory)
        (self.directory / name).write_bytes(project.diff({self.path: source.encode()}, self.directory))
        return self.directory / name

    def apply(self, patch):
        subprocess.run(["git", "apply", patch], check=True)

    def output(self, late):
        done = subprocess.run([sys.executable, "train.py", str(late)], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()
