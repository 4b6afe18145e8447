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
_TITLES = {
    "busy-machine": "Other processes take the cores",
    "cpu-quota": "A CPU quota holds the job back",
    "dense-table-update": "A dense update of an embedding table",
    "device-sync": "A wait for the device in every step",
    "frozen-layers": "Frozen layers, run again and again",
    "gpu-fallback": "The model is not on the GPU",
    "gpu-launch": "The GPU waits for launches",
    "gpu-ops-on-cpu": "Ops that run on the CPU",
    "gpu-power": "The GPU is at its power limit",
    "gpu-tensor-cores": "Tensor Cores go unused",
    "gpu-thermal": "The GPU is too hot",
    "gpu-unused": "GPUs go unused",
    "graph-loop": "A loop over examples in the graph",
    "host-import": "Imports",
    "host-py-function": "Python inside the graph",
    "input-cache-unfilled": "A cache that never fills",
    "input-competes": "Input competes with the model",
    "input-no-cache": "The same input work in every epoch",
    "input-no-prefetch": "Input is not prefetched",
    "input-python": "Batches made in Python",
    "input-restarts": "The input pipeline starts again",
    "input-serial-map": "A map on one thread",
    "input-shuffle-refill": "A shuffle buffer fills again",
    "input-slow-reads": "Slow reads",
    "io-checkpoint": "Checkpoints",
    "io-summary": "Summaries",
    "memory-growth": "Memory keeps growing",
    "metric-dominates": "A costly metric",
    "numeric-checks": "Checks for NaN",
    "one-hot": "A wide one-hot tensor",
    "onednn-off": "oneDNN is off",
    "retracing": "Tracing again and again",
    "second-backward-pass": "A second backward pass",
    "slow-callback": "A slow callback",
    "slow-shutdown": "A slow shutdown",
    "slow-startup": "A slow start-up",
    "slow-warmup": "A slow first step",
    "small-steps": "Very short steps",
    "swapping": "The machine is swapping",
    "too-many-threads": "More threads than cores",
    "xla-recompilation": "Compiling again and again",
}


def title_of(finding: Finding) -> str:
    """Say what the finding is, without saying where."""
    if finding.title:
        return finding.title
    if finding.id in _TITLES:
        return _TITLES[finding.id]
    if finding.gist:
        return _capitalised(finding.gist)
    library = finding.where.library
    if finding.category == "host" and library and library != "python":
        return f"Work in {library}"
    return _OF_CATEGORY[finding.category]


def _capitalised(text: str) -> str:
    """Capitalise the first word, unless it is a dtype such as float64."""
    if "float" in text.split()[0]:
        return text
    return text[0].upper() + text[1:]
