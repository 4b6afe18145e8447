"""The keys that apply now, on the last line. Textual's Footer mounts a widget for each, which slows every key."""

from __future__ import annotations

from rich.text import Text
from textual import events
from textual.screen import Screen

from tfscope.tui.widgets.canvas import Canvas


class Keys(Canvas):
    def __init__(self) -> None:
        super().__init__(id="keys")
        self.remove_class("panel")
        self._keys: list[tuple[str, str, str]] = []
        """Each one's name, how it is written, and what it does."""
        self._ends: list[int] = []

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, self._update)
        self._update(self.screen)

    def _update(self, screen: Screen[object]) -> None:
        by_action: dict[str, tuple[str, str, str]] = {}
        for _, binding, enabled, _ in screen.active_bindings.values():
            if binding.show and enabled:
                by_action.setdefault(
                    binding.action, (binding.key, self.app.get_key_display(binding), binding.description)
                )
        if (keys := list(by_action.values())) != self._keys:
            self._keys = keys
            self.redraw()

    def draw(self, width: int, height: int) -> list[Text]:
        spare = width - sum(len(shown) + 1 + len(meaning) for _, shown, meaning in self._keys)
        gap = " " * max(min(spare // max(len(self._keys), 1), 3), 1)
        line, self._ends = Text(" "), []
        for _, shown, meaning in self._keys:
            if len(line) + len(shown) + 1 + len(meaning) <= width:
                line.append(shown, f"bold {self.app.current_theme.primary}").append(f" {meaning}{gap}")
            self._ends.append(len(line))
        return [line]

    def on_click(self, event: events.Click) -> None:
        if clicked := [key for (key, _, _), end in zip(self._keys, self._ends, strict=False) if event.x < end]:
            self.app.simulate_key(clicked[0])
