"""The heading of a finding."""

from __future__ import annotations

from tfscope.report.findings import Category, Finding

_OF_CATEGORY: dict[Category, str] = {
    "input": "Waiting for input",
    "host": "Host code",
    "compute": "The model's own ops",
    "transfer": "Copies between host and device",
    "communication": "Waiting for other ranks",
    "compile": "Tracing and compiling",
    "io": "Writing and reading",
    "framework": "Dispatch",
    "blocked": "Sleeping or waiting",
    "profiler": "tfscope's own pauses",
    "unattributed": "Unexplained time",
}


def title_of(finding: Finding) -> str:
    """Say what the finding is, without saying where."""
    if finding.title:
        return finding.title
    library = finding.where.library
    if finding.category == "host" and library and library != "python":
        return f"Work in {library}"
    return _OF_CATEGORY[finding.category]
