"""`tfscope explain`: the reason for a piece of advice, with an example."""

from __future__ import annotations

from typing import Annotated

import typer


def explain(
    rule: Annotated[
        str | None, typer.Argument(help="A rule's id, as a report gives it. Without one, list them.")
    ] = None,
) -> None:
    """Show a rule's reason, an example, and when it does not apply."""
    from difflib import get_close_matches

    from tfscope.analyzers.rules.catalogue import FAMILIES, RULES
    from tfscope.recording import InputError
    from tfscope.render.rules import rule_page

    if rule is None:
        for family in FAMILIES:
            print(family.title, *(f"  {each.id:24}{each.title}" for each in family.rules), sep="\n")
    elif rule in RULES:
        print(rule_page(RULES[rule]), end="")
    else:
        # A finding has an id too, which is easily taken for its rule's.
        similar = [each.id for each in RULES.values() if each.gives_finding(rule)] or get_close_matches(rule, RULES)
        hint = f"did you mean {' or '.join(similar)}?" if similar else "`tfscope explain` lists them"
        raise InputError(f"there is no rule {rule!r}; {hint}")


def register(app: typer.Typer) -> None:
    app.command()(explain)
