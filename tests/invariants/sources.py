"""The saved data, other than replays, on which the invariants are checked."""

from pathlib import Path

from tests.conftest import SHARED

GPU_RECORDINGS = sorted(path.parent for path in (Path(__file__).parents[1] / "gpu_recordings").glob("*/manifest.json"))
PUBLIC = sorted(path for path in (SHARED / "public").glob("*/*") if path.is_dir())
