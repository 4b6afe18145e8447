"""Gathers the commands."""

from __future__ import annotations

import importlib
import os
import pkgutil
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from tfscope import commands
from tfscope.version import __version__


class _Commands(TyperGroup):
    def invoke(self, context: Any) -> Any:
        """Run the command. If `| head` has seen enough, succeed: Typer's status of 1 would mean a failed gate."""
        try:
            return super().invoke(context)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return None


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"tfscope {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Where did this TensorFlow job's time go, and what should I change?

    Start with: tfscope run -- python train.py
    """


def application() -> typer.Typer:
    app = typer.Typer(
        cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(_options)
    for module in pkgutil.iter_modules(commands.__path__):
        if not module.name.startswith("_"):
            importlib.import_module(f"{commands.__name__}.{module.name}").register(app)
    return app
