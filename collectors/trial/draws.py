"""Replace TensorFlow's random ops, so that two checked copies draw the same numbers however their steps are compiled.

A stateful op reads on in the stream of its call site. A variable holds the position, so tracing does not move it. A
stateless op reads the stream of its seed, so a seed that tracing has frozen still repeats its numbers. Keras 3 and
`tf.random.Generator` draw with stateless ops, and their seeds count the calls.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import random
import sys
import threading
import zlib
from typing import Any, Callable, Iterator

from ..probe.call_places import frames
from ..probe.ownership import is_users
from . import streams
from .draw_sites import DrawSites, Site
from .seeds import SEED
from .variables import private_variable, value_of
from .wrapping import Imports

_OPS = "tensorflow.python.ops."
_STATEFUL: dict[str, Callable[..., Any]] = {
    "random_uniform": streams.uniform,
    "random_uniform_int": streams.integers,
    "random_standard_normal": streams.normal,
    "truncated_normal": streams.truncated_normal,
    "multinomial": streams.categorical,
    "random_shuffle": streams.shuffle,
    "random_gamma": streams.gamma,
    "random_poisson_v2": streams.poisson,
}
_STATELESS: dict[str, Callable[..., Any]] = {
    "stateless_random_uniform_v2": streams.uniform,
    "stateless_random_uniform_int_v2": streams.integers,
    "stateless_random_uniform_full_int_v2": streams.full_integers,
    "stateless_random_normal_v2": streams.normal,
    "stateless_truncated_normal_v2": streams.truncated_normal,
    "stateless_multinomial": streams.categorical,
    "stateless_shuffle": streams.shuffle,
}
_signature = functools.lru_cache(maxsize=None)(inspect.signature)


class Draws:
    def __init__(self, imports: Imports, sites: DrawSites) -> None:
        self._sites = sites
        self._positions: dict[Site, Any] = {}
        self._unreplaced: set[Site] = set()
        self._thread = threading.local()
        self._dataset_seeds = random.Random(SEED)
        self.dropout_rates: dict[str, float] = {}
        """The first rate of each site."""
        for name, make in _STATEFUL.items():
            imports.wrap([_OPS + "gen_random_ops"], name, functools.partial(self._draw, make, False))
        stateless = [_OPS + "gen_stateless_random_ops", _OPS + "gen_stateless_random_ops_v2"]
        for name, make in _STATELESS.items():
            imports.wrap(stateless, name, functools.partial(self._draw, make, True))
        imports.wrap(stateless, "stateless_random_get_key_counter", self._key_and_counter)
        imports.wrap([_OPS + "nn_ops"], "_dropout", self._dropout)
        imports.wrap(["tensorflow.python.data.util.random_seed"], "get_seed", self._dataset_seed)
        # A stage runs ahead of the step, so a shared position would depend on timing. pfor cannot update a variable.
        functions = ["tensorflow.python.data.ops.structured_function", "tensorflow.python.data.ops.dataset_ops"]
        imports.wrap(functions, "StructuredFunctionWrapper.__init__", self._with_real_ops)
        imports.wrap([_OPS + "parallel_for.control_flow_ops"], "_pfor_impl", self._with_real_ops)

    def counts(self) -> dict[str, int]:
        """Return how many numbers each site has drawn. A site that keeps TensorFlow's op counts as one."""
        counts = {_name(site): int(value_of(position)) for site, position in list(self._positions.items())}
        counts.update({f"{_name(site)} in tf.data": 1 for site in list(self._unreplaced)})
        return {name: count for name, count in counts.items() if count}

    @contextlib.contextmanager
    def _real_ops(self) -> Iterator[None]:
        outer = getattr(self._thread, "keeps_real_ops", False)
        self._thread.keeps_real_ops = True
        try:
            yield
        finally:
            self._thread.keeps_real_ops = outer

    def _with_real_ops(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        with self._real_ops():
            return original(*args, **kwargs)

    def _is_replaced(self, is_stateless: bool) -> bool:
        if getattr(self._thread, "keeps_real_ops", False) or _is_saving():
            return False
        if not sys.modules["tensorflow.python.framework.ops"].executing_eagerly_outside_functions():
            return False
        return not (is_stateless and _is_initializing())

    def _draw(self, make: Callable[..., Any], is_stateless: bool, original: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._is_replaced(is_stateless):
            if getattr(self._thread, "keeps_real_ops", False):
                self._unreplaced.add(Site(make.__name__, "a function"))
            return original(*args, **kwargs)
        call = _signature(original).bind(*args, **kwargs)
        call.apply_defaults()
        given = call.arguments
        site = self._sites.here(f"seeded {make.__name__}" if is_stateless else make.__name__)

        def bits(shape: Any) -> Any:
            offset = self._advance(site, streams.size_of(shape))
            if is_stateless:
                seeds = [given[name] for name in ("key", "counter", "seed") if name in given]
                return streams.bits_at(streams.key_from(*seeds), 0, shape)
            return streams.bits_at(zlib.crc32(_name(site).encode(errors="replace")), offset, shape)

        return make(bits, **given)

    def _advance(self, site: Site, count: Any) -> Any:
        """Move a site's position on, and return where it was."""
        if site not in self._positions:
            self._positions[site] = private_variable([], "int64")
        return self._positions[site].assign_add(count) - count

    def _key_and_counter(self, original: Any, seed: Any, *args: Any, **kwargs: Any) -> Any:
        """Derive them alike everywhere. XLA derives others from the same seed than TensorFlow does."""
        if not self._is_replaced(is_stateless=True):
            return original(seed, *args, **kwargs)
        tf = sys.modules["tensorflow"]
        words = tf.bitcast(streams.bits_at(streams.key_from(seed), 0, [3]), tf.uint64)
        return words[:1], words[1:]

    def _dropout(self, original: Any, x: Any, rate: Any, noise_shape: Any, uniform_sampler: Any, **kwargs: Any) -> Any:
        """Decide the mask in float32. In a 16-bit type, numbers near the rate would round across it."""
        if not self._is_replaced(is_stateless=False):
            return original(x=x, rate=rate, noise_shape=noise_shape, uniform_sampler=uniform_sampler, **kwargs)
        tf = sys.modules["tensorflow"]
        if isinstance(rate, float):
            self.dropout_rates.setdefault(self._sites.here("dropout").text, rate)

        def mask(shape: Any, dtype: Any) -> Any:
            return tf.cast(uniform_sampler(shape=shape, dtype=tf.float32) >= tf.cast(rate, tf.float32), dtype)

        return original(x=x, rate=rate, noise_shape=noise_shape, uniform_sampler=mask, **kwargs)

    def _dataset_seed(self, original: Any, seed: Any) -> Any:
        """Seed a shuffle apart from other ops. An eager draw uses up one of TensorFlow's seeds, and a graph's none."""
        return original(self._dataset_seeds.getrandbits(31) if seed is None else seed)


def _name(site: Site) -> str:
    return f"{site.kind} at `{site.text}`"


def _is_saving() -> bool:
    """A SavedModel may not refer to a variable that the model does not track."""
    module = sys.modules.get("tensorflow.python.saved_model.save_context")
    return module is not None and module.in_save_context()


def _is_initializing() -> bool:
    """Keras's initializers never run under XLA, so their large draws are alike already."""
    for frame in frames():
        file = frame.f_code.co_filename
        if is_users(file):
            return False
        if "/initializers/" in file:
            return True
    return False
