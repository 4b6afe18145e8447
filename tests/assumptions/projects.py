"""Projects that are written down in a test, and the places in them."""

import ast
import textwrap

from tfscope.assumptions.judge import SourceJudge
from tfscope.editing.apply import apply_edits
from tfscope.editing.editor import Obstacle
from tfscope.recording.notes import CallPlace

MAIN = "/job/train.py"
IMPORTS = "import os, random, sys\nimport keras\nimport numpy as np\nimport tensorflow as tf\n"


class Written:
    """`train.py`, which gets the usual imports, and any other modules by their names."""

    def __init__(self, *parts, seen=(), **modules):
        self.files = {
            f"/job/{name.replace('__', '/')}.py": IMPORTS + textwrap.dedent(text) for name, text in modules.items()
        }
        self.files[MAIN] = IMPORTS + "".join(map(textwrap.dedent, parts))
        self.judge = SourceJudge(self.files.get, [MAIN], seen)

    def place(self, called):
        """Return the place of a call whose function is written with this ending."""

        for file, text in sorted(self.files.items(), key=lambda item: item[0] != MAIN):
            calls = [each for each in ast.walk(ast.parse(text)) if isinstance(each, ast.Call)]
            for call in sorted(calls, key=lambda each: (each.end_lineno, each.end_col_offset)):
                if ast.unparse(call.func).endswith(called):
                    return CallPlace(file, call.func.end_lineno, (call.end_lineno, call.end_col_offset))
        raise LookupError(called)

    def line(self, text):
        for file, source in self.files.items():
            if text in source:
                return CallPlace(file, source[: source.index(text)].count("\n") + 1)
        raise LookupError(text)

    def edit(self, *edits):
        """Return `safe` or `unknown` with the edited source, or `unsafe` with the reason."""
        try:
            edited = apply_edits(edits, self.judge)
        except Obstacle as why:
            return "unsafe", str(why)
        text = "\n".join(each.decode() for each in edited.files.values())
        ast.parse(text)
        return edited.verdict.answer, edited.verdict.reason or text
