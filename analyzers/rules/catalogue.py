"""Find the rules. Every module in a folder here is one, unless its name begins with an underscore."""

from __future__ import annotations

import importlib
import pkgutil
from dataclasses import dataclass

from tfscope.analyzers import rules
from tfscope.analyzers.rules.rule import Rule


@dataclass(frozen=True)
class Family:
    """One folder of rules, which is one page of the manual."""

    name: str
    title: str
    rules: tuple[Rule, ...]


def _family(name: str) -> Family:
    package = importlib.import_module(f"{rules.__name__}.{name}")
    modules = sorted(each.name for each in pkgutil.iter_modules(package.__path__) if not each.name.startswith("_"))
    found = tuple(importlib.import_module(f"{package.__name__}.{module}").RULE for module in modules)
    return Family(name, (package.__doc__ or name).rstrip("."), found)


FAMILIES = tuple(_family(each.name) for each in pkgutil.iter_modules(rules.__path__) if each.ispkg)
RULES = {rule.id: rule for family in FAMILIES for rule in family.rules}
