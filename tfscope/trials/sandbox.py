"""Make the command that runs a copy in a sandbox."""

from __future__ import annotations

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from tfscope.collectors.trial.layer import Layer
from tfscope.trials import bubblewrap, warden
from tfscope.trials.warden.plan import Plan, is_within

Kind = Literal["overlay", "bubblewrap", "landlock", "seccomp", "none"]
# A file that the job opens for update is copied whole, for each copy. A larger one is refused instead.
LARGEST_COPY_BYTES = 4 * 2**30
# Variables such as HOME, HF_HOME, XDG_CACHE_HOME and MODEL_DIR say where programs write.
_NAMES_A_DIRECTORY = re.compile(r"(^|_)(HOME|DIR|CACHE)(_|$)")
_INTERFACE_VARIABLES = ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME")


@dataclass(frozen=True)
class Setup:
    """How to start one copy."""

    command: list[str]
    environment: dict[str, str]
    layer: Path | None


@dataclass(frozen=True)
class Sandbox:
    kind: Kind
    network: bool = False
    supervised: bool = False
    """Whether the kernel lets the warden decide the job's system calls."""
    landlock_abi: int = 0
    largest_copy_bytes: int = LARGEST_COPY_BYTES

    @property
    def has_overlays(self) -> bool:
        return self.kind in ("overlay", "bubblewrap")

    def set_up(self, command: Sequence[str], directory: Path, files: Mapping[Path, bytes], scratch: Path) -> Setup:
        """The copy sees `files` in place of those at their paths. It shares `scratch/io` with tfscope."""
        (scratch / "io").mkdir()
        plan = Plan(
            command=list(command),
            directory=str(directory),
            scratch=str(scratch),
            parent=os.getpid(),
            network=self.network,
            supervised=self.supervised,
            largest_copy_bytes=self.largest_copy_bytes,
            landlock_abi=self.landlock_abi,
        )
        plan, environment = self._with_overlays(plan, files) if self.has_overlays else _with_layer(plan, files)
        plan.write(str(scratch / "plan.json"))
        return Setup(_warden("keep", plan), environment, Path(plan.layer) if plan.layer else None)

    def _with_overlays(self, plan: Plan, files: Mapping[Path, bytes]) -> tuple[Plan, dict[str, str]]:
        replaced = {}
        for number, (path, content) in enumerate(files.items()):
            replaced[str(path)] = os.path.join(plan.scratch, f"file-{number}")
            _write(Path(replaced[str(path)]), content, like=path)
        named = [word.rpartition("=")[2] for word in plan.command]
        named += [plan.directory, plan.scratch, *_directory_variables().values(), *replaced]
        needed = sorted({os.path.realpath(path) for path in named if path.startswith("/")})
        plan = replace(plan, replaced=replaced, needed=needed)
        if self.kind == "overlay":
            plan = replace(plan, namespaces=True)
        else:
            program = shutil.which("bwrap") or "bwrap"
            plan = replace(plan, wrapper=[program, *bubblewrap.arguments(plan), "--", *_warden("supervise", plan)])
        return plan, {name: "lo" for name in _INTERFACE_VARIABLES if name in os.environ and not self.network}


def _with_layer(plan: Plan, files: Mapping[Path, bytes]) -> tuple[Plan, dict[str, str]]:
    """Start the job inside the Layer, so that the paths that it works out lead there, for any program that it runs."""
    layer = Layer(os.path.join(plan.scratch, "root"), plan.largest_copy_bytes)
    mirrored = layer.mirror(plan.directory)
    for path, content in files.items():
        _write(Path(layer.for_replacing(str(path))), content, like=path)

    def moved(word: str) -> str:
        option, path = re.fullmatch(r"([\w.-]+=)?(.*)", word, re.DOTALL).groups("")  # type: ignore[union-attr]
        if not path.startswith("/"):
            return word
        if is_within(os.path.normpath(path), plan.directory) or Path(path) in files or _is_new_output(path):
            return option + layer.root + path
        return word

    environment = {name: layer.root + path for name, path in _directory_variables().items()}
    environment["TMPDIR"] = layer.for_writing(tempfile.gettempdir())
    environment |= {"PWD": mirrored, "PYTHONDONTWRITEBYTECODE": "1"}
    return replace(plan, command=list(map(moved, plan.command)), directory=mirrored, layer=layer.root), environment


def _directory_variables() -> dict[str, str]:
    named = {name: value for name, value in os.environ.items() if _NAMES_A_DIRECTORY.search(name)}
    return {name: value for name, value in named.items() if value.startswith("/") and ":" not in value}


def _is_new_output(path: str) -> bool:
    """Whether it does not exist, but its top directory does, as that of `/cpu:0` or `/api/v1` would not."""
    top = "/" + path.split("/")[1]
    return not os.path.lexists(path) and os.path.isdir(top) and top not in ("/", "/proc", "/sys")


def _warden(role: str, plan: Plan) -> list[str]:
    return [sys.executable, "-I", "-S", warden.__path__[0], role, os.path.join(plan.scratch, "plan.json")]


def _write(path: Path, content: bytes, like: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_bytes(content)
    if like.exists():
        shutil.copymode(like, path)
