"""The boxes of the page's diagram of input pipelines."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from tfscope.render.stages import shown_stages
from tfscope.report import Report
from tfscope.report.findings import Where
from tfscope.report.machine import Stage
from tfscope.report.text import duration

MAX_STAGES = 40
# Below this share of waiting, the busiest stage holds nothing up.
WAITING_SHARE = 0.05


@dataclass(frozen=True)
class StageBox:
    name: str
    facts: str
    is_slow: bool
    inputs: list[StageBox]
    built_in: int | None
    """Which of the job's pipelines it is drawn in, where that is known."""


def last_stages(report: Report) -> list[StageBox]:
    """Return a box for the last stage of each pipeline.

    A trace knows a stage only by the kinds of stage that follow it, so pipelines that end alike share stages.
    Such a stage is drawn in each of them, and says that its time is of them all.
    """
    stages = shown_stages(report.pipeline)[:MAX_STAGES]
    paths = {stage.path for stage in stages}
    inputs_of = defaultdict[str | None, list[Stage]](list)
    for stage in stages:
        consumer = stage.consumer_path
        inputs_of[consumer if consumer and consumer in paths else None].append(stage)
    # Making and dropping iterators is input too, but is no stage's fault.
    is_waiting = sum(cause.seconds for cause in report.causes if cause.where.stage) > WAITING_SHARE * report.wall_s

    def boxes_of(stage: Stage, joins: str = "") -> list[StageBox]:
        inputs = inputs_of.pop(stage.path, [])
        # Read aloud, or as text, branches would seem to be one chain.
        into = f" · into {stage.name}" if len(inputs) > 1 else ""
        branches = [box for each in inputs if each.is_on_branch for box in boxes_of(each, into)]
        alone = [box for each in inputs if not each.is_on_branch for box in boxes_of(each)]
        boxes = []
        for own in [[box] for box in alone] or [[]]:
            known = (box.built_in for box in own + branches if box.built_in is not None)
            built_in = next(known, stage.built_in)
            facts = _facts(stage, max(len(alone), 1), is_built_here=stage.built_in in (None, built_in))
            boxes.append(StageBox(stage.name, facts + joins, stage.bottleneck and is_waiting, own + branches, built_in))
        return boxes

    return [box for stage in inputs_of.pop(None, []) for box in boxes_of(stage)]


def _facts(stage: Stage, pipelines: int, is_built_here: bool) -> str:
    facts = [duration(stage.self_s) + (f" in {pipelines} pipelines together" if pipelines > 1 else "")]
    if (stage.parallelism or 0) > 1 and is_built_here:
        facts.append(f"up to {stage.parallelism} at once")
    if (place := Where(stage.file, stage.line).place) and is_built_here:
        facts.append(place)
    return " · ".join(facts)
