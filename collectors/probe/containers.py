"""Look inside the job's containers and objects in a bounded time, through the interpreter's own methods only.

One call into C cannot be interrupted, so nothing here makes a call whose time grows with the size of its argument.
"""

from __future__ import annotations

import gc
import sys
from collections import deque
from itertools import islice
from types import MemberDescriptorType
from typing import Any

from .classes import base_of, instance_bytes, namespace_of, package_of

_COLLECTIONS = (list, dict, deque, set, frozenset, tuple)
# To reach its next item, a set or a dict steps over every empty slot. In a table larger than this that takes too long.
MAX_SCANNED_BYTES = 4 * 2**20
# A dict with more bytes of table than this for each item has had most of its items deleted.
SPARSE_BYTES_PER_ITEM = 150
# A `class` statement adds at most two words to an instance, besides its slots: a dict and a list of weak references.
_WORD_BYTES = 8
_ORDINARY_BYTES = 2 * _WORD_BYTES
# The C classes of these packages refer to a fixed number of other objects.
_FIXED_SIZE_PACKAGES = ("builtins", "pandas", "scipy")


def collection_class(value: Any) -> Any:
    """Return the built-in class whose methods can be used on this value, or None if it is not a collection."""
    for kind in _COLLECTIONS:
        if issubclass(type(value), kind):
            return kind
    return None


def some_items(value: Any, kind: Any, count: int) -> list[Any]:
    """Return about `count` of a collection's items, or none if they cannot be reached quickly.

    They come from all over a list or a tuple, and from one end of the other collections. Of a dict they are values.
    """
    if kind is list or kind is tuple:
        stride = max(kind.__len__(value) // count, 1)
        return list(kind.__getitem__(value, slice(None, None, stride)))
    if kind is deque:
        return list(islice(deque.__reversed__(value), count))
    table_bytes = kind.__sizeof__(value)
    if table_bytes <= MAX_SCANNED_BYTES:
        return list(islice(dict.values(value) if kind is dict else kind.__iter__(value), count))
    if kind is dict and sys.hexversion >= 0x03080000 and table_bytes < SPARSE_BYTES_PER_ITEM * dict.__len__(value):
        return list(islice(reversed(dict.values(value)), count))  # a cache deletes its oldest entries, at the front
    return []


def first_entries(mapping: Any, count: int) -> list[tuple[Any, Any]]:
    """Return a dict's first keys and values, or none if they cannot be reached quickly."""
    if dict.__sizeof__(mapping) > MAX_SCANNED_BYTES:
        return []
    return list(islice(dict.items(mapping), count))


def referents(value: Any) -> list[Any]:
    """Return what an object that is not a collection refers to, or nothing if that could be any number of objects."""
    kind = type(value)
    while base_of(kind) is not None:
        if _has_storage_in_c(kind) and package_of(kind) not in _FIXED_SIZE_PACKAGES:
            return []
        kind = base_of(kind)
    return gc.get_referents(value)


def _has_storage_in_c(kind: Any) -> bool:
    """Tell whether this class adds more to its base's instances than Python's own attributes."""
    added_bytes = instance_bytes(kind) - instance_bytes(base_of(kind))
    if added_bytes <= _ORDINARY_BYTES:
        return False
    slots = sum(type(each) is MemberDescriptorType for each in list(namespace_of(kind).values()))
    return added_bytes - slots * _WORD_BYTES > _ORDINARY_BYTES
