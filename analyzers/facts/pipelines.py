"""Find one's way round a tf.data pipeline."""

from __future__ import annotations

from collections.abc import Iterable
from math import prod

from tfscope.analyzers.facts.survey import Stage, Stages
from tfscope.recording.notes import CallPlace


def upstream(pipeline: Stages, stage: Stage) -> list[Stage]:
    """Return the stage and all that feed it, nearest first."""
    found = [stage]
    for reader in found:
        found += [each for each in pipeline if each.parent is not None and pipeline[each.parent] is reader]
    return found


def is_zipped_constant(pipeline: Stages, stage: Stage) -> bool:
    """Tell whether it repeats one tensor beside data that ends, as Keras's windows over a time series do."""
    if stage.kind != "Repeat" or stage.parent is None:
        return False
    reader = pipeline[stage.parent]
    sources = [each.kind for each in upstream(pipeline, stage)[1:]]
    return sources == ["Tensor"] and reader.kind == "Zip" and reader.cardinality is not None


def downstream(pipeline: Stages, stage: Stage) -> list[Stage]:
    """Return the stages between this one and the training loop, nearest first."""
    found = []
    while stage.parent is not None:
        stage = pipeline[stage.parent]
        found.append(stage)
    return found


def returned_stages(pipeline: Stages) -> list[tuple[CallPlace, Stage]]:
    """Return each of the user's calls with the stage that it returned, the last first. One call can make several."""
    found = []
    for stage in pipeline:
        if stage.place and (stage.parent is None or pipeline[stage.parent].place != stage.place):
            found.append((stage.place, stage))
    return found


def first_of(stages: Iterable[Stage], *kinds: str) -> Stage | None:
    return next((stage for stage in stages if stage.kind in kinds), None)


def has_batching(stages: Iterable[Stage]) -> bool:
    return any(stage.kind.endswith("Batch") for stage in stages)


def batch_size_of(stages: Iterable[Stage]) -> int:
    """Return how many elements these stages, taken together, put in one batch."""
    return prod(stage.size or 1 for stage in stages if stage.kind.endswith("Batch"))
