"""Redraw docs/images from the frozen recording: `python -m docs.screenshots`."""

import asyncio
import re
from dataclasses import replace
from pathlib import Path

from tests.screens import FROZEN, Driver
from tfscope.commands.view import subject_of
from tfscope.report.options import Options

IMAGES = Path(__file__).with_name("images")
KEYS = {"overview": ["1"], "epochs": ["2", "down"], "host": ["1", "enter"]}


async def main() -> None:
    source = FROZEN.with_name("train.py").read_text().splitlines()
    subject = replace(subject_of([FROZEN], None, Options()), title="tfscope-runs/train-1", source=lambda *_: source)
    async with Driver(subject, (120, 28)) as ui:
        for name, keys in KEYS.items():
            await ui.press(*keys)
            # Rich links to a web font, which a reader's browser would fetch.
            drawing = re.sub(r"@font-face \{.*?\}", "", ui.app.export_screenshot(simplify=True), flags=re.DOTALL)
            (IMAGES / f"{name}.svg").write_text(drawing, encoding="utf-8")


asyncio.run(main())
