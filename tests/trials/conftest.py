import functools
import tempfile
from pathlib import Path

import pytest

from tests.sandboxes import run_copy


@pytest.fixture
def run(sandbox, tmp_path, tmp_path_factory):
    """Runs Python in a copy whose working directory is `tmp_path / "job"`."""
    (tmp_path / "job").mkdir()
    return functools.partial(run_copy, sandbox, tmp_path / "job", tmp_path_factory.mktemp("logs") / "copy.log")


@pytest.fixture
def shared_memory():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        yield Path(directory)
