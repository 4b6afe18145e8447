"""tfscope installs outside the checkout, and its frozen recording still opens."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.recorded import JOBS
from tests.screens import FROZEN

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


def test_a_wheel_built_from_the_sdist_records_a_job(tmp_path):
    def run(*command, **options):
        return subprocess.run(
            [sys.executable, *map(str, command)], check=True, capture_output=True, text=True, **options
        )

    run("-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
    run("-m", "zipfile", "-e", *tmp_path.glob("*.whl"), tmp_path / "site")
    assert {path.name for path in (tmp_path / "site").iterdir() if "dist-info" not in path.name} == {"tfscope"}
    assert (tmp_path / "site/tfscope/export/page/page.js").exists()
    assert run("-c", "import tfscope; print(tfscope.__file__)", cwd=tmp_path / "site").stdout.startswith(str(tmp_path))
    job = [sys.executable, JOBS / "each.py", tmp_path / "results.json", "loops:function_over_dataset"]
    assert "30 steps in 3 epochs" in run("-m", "tfscope", "run", "--", *job, cwd=tmp_path / "site").stderr
    run("-m", "tfscope", "export", FROZEN, "--format", "html", "-o", tmp_path / "page.html", cwd=tmp_path / "site")
    assert "<h2>Host-bound" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("heavy", ["jinja2", "numpy", "pyarrow", "rich", "textual"])
def test_help_imports_nothing_heavy(heavy):
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tfscope", "--help"], capture_output=True, text=True
    )
    assert "Usage: tfscope" in imports.stdout
    assert f"| {heavy}\n" not in imports.stderr.replace("  ", "").replace("|" + heavy, "| " + heavy)
