"""Run a job's first copy, which shows what the later ones need of their sandbox."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from tfscope.trials import choice
from tfscope.trials.cards import free_cards
from tfscope.trials.copy import Copy, Failed, Mode, Place, Variant

T = TypeVar("T")


def run_first(variant: Variant, place: Place, log: Path, mode: Mode, observe: Callable[[Copy], T]) -> tuple[T, Place]:
    """Return what `observe` finds, and the place in which to run the later copies."""
    place = replace(place, cards=place.cards or free_cards())
    try:
        with Copy(variant, place, log, mode) as copy:
            found = observe(copy)
            sandbox = replace(place.sandbox, diverts_reads=copy.had_reads_diverted)
            return found, replace(place, sandbox=sandbox, needs_gpu=copy.gpus > 0)
    except Failed as failure:
        other = choice.without_overlays(place.sandbox, place.directory) if failure.overlay_failed else None
        if other is None:
            raise
    return run_first(variant, replace(place, sandbox=other), log, mode, observe)
