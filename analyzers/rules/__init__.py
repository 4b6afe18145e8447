"""The catalogue of advice. Each rule is one file in a folder here, and CONTRIBUTING.md says how to write one."""

from tfscope.analyzers.rules.change import Change, Search
from tfscope.analyzers.rules.rule import Advice, Blocker, Example, Priority, Rule

__all__ = ["Advice", "Blocker", "Change", "Example", "Priority", "Rule", "Search"]
