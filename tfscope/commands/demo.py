"""`tfscope demo`: profile a sample job, for a first look."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from tfscope.commands._options import Output

TUNE_S = 200


def demo(
    name: Annotated[str, typer.Argument(help="Which sample; --list shows them.")] = "numpy_between_batches",
    fixed: Annotated[bool, typer.Option("--fixed", help="Run it with its cause removed.")] = False,
    list_: Annotated[bool, typer.Option("--list", help="List the samples, and the finding that each raises.")] = False,
    output: Output = None,
    tune: Annotated[bool, typer.Option("--tune", help="Tune a copy of a sample, in about three minutes.")] = False,
) -> None:
    """Profile a small real training job that has a known cause."""
    import os
    from importlib.util import find_spec

    from tfscope.commands.run import record
    from tfscope.interpreter import python_variables
    from tfscope.recording import InputError
    from tfscope.samples.jobs import JOBS

    if list_:
        print("\n".join(f"{job:24}{finding or 'healthy'}" for job, (_, finding) in JOBS.items()))
        return
    if name not in JOBS:
        raise InputError(f"{name}: there is no such sample; `tfscope demo --list` shows them")
    if find_spec("tensorflow") is None:
        raise InputError("the samples need TensorFlow in tfscope's own environment: pip install tensorflow")
    if tune:
        return _tune(output)
    command = [sys.executable, "-m", "tfscope.samples.jobs", name, *["--fixed"] * fixed]
    print(f"tfscope run -- python {' '.join(command[1:])}", file=sys.stderr)
    record(command, output, name=name, environment={"TF_CPP_MIN_LOG_LEVEL": "2", **os.environ, **python_variables()})


def _tune(output: Path | None) -> None:
    import os
    import subprocess
    from importlib import resources

    from tfscope.commands.tune import tune
    from tfscope.interpreter import python_variables
    from tfscope.live.naming import RUNS
    from tfscope.storage.tunings import claim

    directory = claim(output, RUNS / "demo")
    (directory / "train.py").write_bytes(resources.files("tfscope.samples").joinpath("photos.py").read_bytes())
    print(f"cd {directory}\ntfscope tune -- python train.py", file=sys.stderr)
    os.environ.update(python_variables())  # the sample is tfscope's own, and imports none of the user's files
    os.chdir(directory)
    # A trial cannot keep the bytecode that a first import compiles.
    subprocess.run([sys.executable, "-c", "import tensorflow, keras"], capture_output=True)
    tune([sys.executable, "train.py"], budget=TUNE_S)


def register(app: typer.Typer) -> None:
    app.command()(demo)
