"""The code that runs inside a trial's copy of a job, for `tune` and `bench --lockstep`, and nowhere else.

Like the probe, it uses the standard library of Python 3.7 and is loaded by path. Unlike the probe it changes the job:
it seeds it, and makes it wait for its turn. `tfscope/trials/copy.py` is the other end.
"""

from __future__ import annotations

import json
import os


def start(directory: str) -> None:
    from . import seeds
    from .checking import start_checking
    from .confinement import confine
    from .steps import Steps
    from .survey import Survey
    from .turns import Turns
    from .wrapping import Imports

    with open(os.path.join(directory, "settings.json")) as file:
        settings = json.load(file)
    imports, turns = Imports(), Turns(directory)
    confine(imports, settings)
    seeds.fix(imports, settings["deterministic"])
    if settings["check"]:
        start_checking(imports, turns, directory, settings)
    if settings["survey"]:
        Survey(imports, turns)
    Steps(imports, turns)
    imports.watch()
