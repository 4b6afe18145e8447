"""Write the manual's pages of rules from the rules' own files: `python -m docs.rule_pages`."""

from __future__ import annotations

from pathlib import Path

from tfscope.analyzers.rules.catalogue import FAMILIES, Family
from tfscope.render.rules import rule_page

DIRECTORY = Path(__file__).with_name("rules")
NOTICE = "<!-- Written by `make generated`, from analyzers/rules/. -->"
INTRODUCTION = """# Rules

Each piece of advice in a report is a rule, and `tfscope explain RULE` prints its page.
[Diagnoses](../diagnoses.md) says how rules are chosen, and what their savings and results mean.

The examples are excerpts of programs that the tests run. They take `model`, `x`, `y`, `train_step`, `photos` and a few
other names from [one short file](../../tests/rules/prelude.py).
"""


def _table(family: Family) -> str:
    lines = [f"## {family.title}", "", "| Rule | What is wrong | Results | Edit |", "|---|---|---|---|"]
    for rule in family.rules:
        edit = "`tune` tries it" if rule.is_tried_by_tune else "Shown as a diff" if rule.edit else "By hand"
        lines.append(f"| [`{rule.id}`]({family.name}.md#{rule.id}) | {rule.title} | {rule.results} | {edit} |")
    return "\n".join(lines) + "\n"


def pages() -> dict[str, str]:
    """Return each page's text, by its file's name."""
    parts = {"README.md": [INTRODUCTION, *map(_table, FAMILIES)]}
    for family in FAMILIES:
        parts[f"{family.name}.md"] = [f"# {family.title}\n", *map(rule_page, family.rules)]
    return {name: "\n".join([NOTICE, *each]) for name, each in parts.items()}


if __name__ == "__main__":
    DIRECTORY.mkdir(exist_ok=True)
    for old in DIRECTORY.glob("*.md"):
        old.unlink()
    for name, text in pages().items():
        (DIRECTORY / name).write_text(text, encoding="utf-8")
