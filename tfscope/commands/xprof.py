"""`tfscope xprof`: open trace windows in XProf."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer


def xprof(
    path: Annotated[Path, typer.Argument(help="A recording, a TensorBoard log directory or an XPlane.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1; 0 takes any that is free.")] = 0,
) -> None:
    """Serve a recording's trace windows in XProf, on loopback, until Ctrl-C."""
    from tfscope.export.xprof import serve

    serve(path, port, lambda address: print(f"XProf is at {address} (Ctrl-C stops it)", flush=True))


def register(app: typer.Typer) -> None:
    app.command()(xprof)
