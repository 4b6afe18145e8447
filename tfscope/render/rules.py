"""A rule as Markdown that also reads well as plain text, for `tfscope explain` and the manual."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator

from tfscope.analyzers.rules import Example, Rule
from tfscope.report.findings import Results

WIDTH = 100
_RESULTS: dict[Results, str] = {
    "identical": "The job learns exactly the same.",
    "rounding": "The job learns the same, but for floating-point order or precision.",
    "changes": "It can change what the job computes.",
}


def rule_page(rule: Rule) -> str:
    parts = [
        f"## {rule.id}",
        f"**{rule.title}.**",
        *(_wrapped(paragraph) for paragraph in rule.why.split("\n\n")),
        *_example(rule.example),
        *_listed("It answers these symptoms:", (" ".join(str(kind.__doc__).split()) for kind in rule.symptoms)),
        *_listed("It is ruled out in these cases:", (blocker.reason for blocker in rule.blockers)),
        *_listed("It assumes this until the job ends:", rule.assumptions),
        _wrapped(f"Results are `{rule.results}`. {_RESULTS[rule.results]} {_who_edits(rule)}"),
    ]
    return "\n\n".join(parts) + "\n"


def _example(example: Example) -> Iterator[str]:
    for label, code in (("Given:", example.setup), ("Before:", example.before), ("After:", example.after)):
        if code:
            yield label
            yield f"```{example.language}\n{code}\n```"


def _listed(introduction: str, items: Iterable[str]) -> Iterator[str]:
    if lines := [_wrapped(f"- {item}", indent="  ") for item in items]:
        yield introduction
        yield "\n".join(lines)


def _who_edits(rule: Rule) -> str:
    if rule.is_tried_by_tune:
        return "`tfscope tune` can try the change."
    if rule.edit:
        return "The report can show the change as a diff, but `tfscope tune` does not try it."
    return "The change has to be made by hand. `tfscope tune --try` can then measure it."


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(" ".join(text.split()), WIDTH, subsequent_indent=indent, break_on_hyphens=False)
