"""Drive the terminal UI with Textual's pilot, and read its screen."""

import asyncio
import functools
from pathlib import Path

from tfscope.commands.view import subject_of
from tfscope.report.options import Options
from tfscope.tui.app import Triage

FROZEN = Path(__file__).parent / "frozen" / "format-1"
SMALL, LARGE = (80, 24), (160, 50)


def piloted(test):
    """Lets a test be a coroutine."""

    @functools.wraps(test)
    def run(*arguments, **options):
        asyncio.run(test(*arguments, **options))

    return run


def text_of(app):
    return "\n".join(strip.text.rstrip() for strip in app.screen._compositor.render_strips()) + "\n"


class Driver:
    """`async with Driver(subject) as ui`, where the subject may be a path."""

    def __init__(self, subject, size=LARGE, against=None):
        self.app = Triage(subject_of([subject], against, Options()) if isinstance(subject, Path) else subject)
        self._running = self.app.run_test(size=size, notifications=True)

    async def __aenter__(self):
        self.pilot = await self._running.__aenter__()
        await self.press()
        return self

    async def __aexit__(self, *error):
        await self._running.__aexit__(*error)

    async def press(self, *keys):
        """The screen once the last key has been answered."""
        for key in keys or [None]:
            await (self.pilot.press(key) if key else self.pilot.pause())
            while not self.app.settled:
                assert self.app.is_running, self.app.return_value
                await self.pilot.pause(0.02)
        await self.pilot.pause()
        return text_of(self.app)
