"""Note the state of Python's and numpy's generators, which shows whether two copies drew from them alike."""

from __future__ import annotations

import random
import sys
import zlib
from typing import Any

from ..probe.call_places import users_call
from .wrapping import Imports

# Each state is read at every snapshot, and a job may make a generator for each example.
_MOST_GENERATORS = 8
# Libraries make generators of their own as they are imported.
_IMPORTING = ("<module>",)


class HostDraws:
    def __init__(self, imports: Imports) -> None:
        self._generators: list[Any] = []
        self.frozen = 0
        """The number of traces that drew. A graph keeps such a number as a constant."""
        imports.wrap(["numpy.random"], "default_rng", self._new_generator)
        imports.wrap(["tensorflow.python.framework.func_graph"], "func_graph_from_py_func", self._trace)

    def states(self) -> dict[str, int]:
        states = {"random": hash(random.getstate()[1])}
        module = sys.modules.get("numpy.random")
        if module is not None:
            _, words, position = module.get_state()[:3]
            states["numpy.random"] = zlib.crc32(words.tobytes(), position)
        for number, generator in enumerate(self._generators, 1):
            states[f"numpy's generator {number}"] = zlib.crc32(repr(generator.bit_generator.state).encode())
        return states

    def _new_generator(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        generator = original(*args, **kwargs)
        if len(self._generators) < _MOST_GENERATORS and users_call(_IMPORTING):
            self._generators.append(generator)
        return generator

    def _trace(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        before = self.states()
        graph = original(*args, **kwargs)
        self.frozen += self.states() != before
        return graph
