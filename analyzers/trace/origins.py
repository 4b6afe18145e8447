"""Matches the stages that TensorFlow ran to those that the user built, which it fuses, renames and adds to."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tfscope.analyzers.timeline import Mix
from tfscope.recording.notes import Pipeline
from tfscope.report.machine import Stage

MAX_PIPELINES = 50  # distinct ones that are tried; a job that builds a dataset for every epoch repeats the same few
_DECORATION = re.compile(r"^(Legacy)?Parallel|^(Forever|Finite|Empty|Memory|File)|^From(?=Tensor)|(V\d+|Impl)$")
_FUSED = {"MapAndBatch": ("Batch", "Map"), "ShuffleAndRepeat": ("Repeat", "Shuffle")}
# A stage inside a dataset that another stage opens as it runs. A repeat and `choose_from_datasets` number theirs too.
_OPENED = re.compile(r"(?<!DirectedInterleave)(?<!Repeat)\[\](?!::Generator$)")
_WAITING = frozenset({"sleep", "io", "socket", "child process", "lock"})


class _Chain(NamedTuple):
    """The way from one source of a pipeline to its consumer."""

    kinds: tuple[str, ...]
    members: tuple[int, ...]
    branches: tuple[int, ...]
    """Which input was taken at each stage that has several."""


def locate(stages: Sequence[Stage], pipelines: Sequence[Pipeline], producers: Mix | None = None) -> list[Stage]:
    """Give each stage the line that built it. `producers` is what stacks show the pipeline's Python to be doing."""
    distinct = {pipeline.stages: index for index, pipeline in reversed(list(enumerate(pipelines)))}
    built = [
        (index, chain) for index in sorted(distinct.values())[:MAX_PIPELINES] for chain in _built(pipelines[index])
    ]
    located = list(stages)
    for ran in _ran(stages) if built else ():
        index, chain = max(built, key=lambda candidate: _likeness(ran, candidate[1]))
        pairs = _align(ran.kinds, chain.kinds)
        if 2 * len(pairs) <= min(len(chain.kinds), len(ran.kinds) - 1):  # a cache hides the stages behind it
            continue
        for position in {ran.members[i] for i, _ in pairs if located[ran.members[i]].built_in is None}:
            notes = tuple(chain.members[j] for i, j in reversed(pairs) if ran.members[i] == position)
            # Of fused stages, the one with a function is where the time goes.
            note = max((pipelines[index].stages[each] for each in notes), key=lambda each: each.function is not None)
            located[position] = replace(
                stages[position], file=note.file, line=note.line, function=note.function, built_as=notes, built_in=index
            )
    return [_python_bound(stage, producers or {}) for stage in _with_inner_datasets(_kept_apart(located))]


def _kept_apart(stages: list[Stage]) -> list[Stage]:
    """Two pipelines that end alike share their last stages in a trace. No stage feeds one of another pipeline."""
    by_name = {stage.name: stage for stage in stages}
    found = []
    for stage in stages:
        parent = by_name.get(stage.parent or "")
        while parent and None not in (stage.built_in, parent.built_in) and parent.built_in != stage.built_in:
            parent = by_name.get(parent.parent or "")
            stage = replace(stage, parent=parent.name if parent else None)
        found.append(stage)
    return found


def _ran(stages: Sequence[Stage]) -> Iterator[_Chain]:
    """Costliest first, so that a stage shared by two pipelines is named after the one that matters."""
    position = {stage.name: index for index, stage in enumerate(stages)}
    own = [stage for stage in stages if not _OPENED.search(stage.path)]
    consumers = {stage.parent for stage in own}
    chains = []
    for source in (stage for stage in own if stage.name not in consumers):
        members = [position[source.name]]
        while (parent := stages[members[-1]].parent) is not None:
            members.append(position[parent])
        steps = [(kind, m) for m in members for kind in reversed(_FUSED.get(stages[m].kind, (_plain(stages[m].kind),)))]
        branches = tuple(int(number) for number in re.findall(r"\[(\d+)\]", source.path))
        chains.append(_Chain(tuple(kind for kind, _ in steps), tuple(member for _, member in steps), branches))
    return iter(sorted(chains, key=lambda chain: -sum(stages[member].self_s for member in chain.members)))


def _built(pipeline: Pipeline) -> Iterator[_Chain]:
    stages = pipeline.stages
    inputs: dict[int | None, list[int]] = {}
    for index, stage in reversed(list(enumerate(stages))):  # the probe lists a stage's inputs last first
        inputs.setdefault(stage.parent, []).append(index)
    for source in (index for index in range(len(stages)) if index not in inputs):
        members, branches = [source], []
        while (parent := stages[members[-1]].parent) is not None and 0 <= parent < members[-1]:
            if len(inputs[parent]) > 1:
                branches.append(inputs[parent].index(members[-1]))
            members.append(parent)
        yield _Chain(tuple(_plain(stages[member].kind) for member in members), tuple(members), tuple(branches[::-1]))


def _plain(kind: str) -> str:
    return _DECORATION.sub("", kind)


def _likeness(ran: _Chain, built: _Chain) -> tuple[int, bool]:
    return 2 * len(_align(ran.kinds, built.kinds)) - len(built.kinds), ran.branches == built.branches


def _align(ran: Sequence[str], built: Sequence[str]) -> list[tuple[int, int]]:
    """A longest common subsequence. It matches early where it can, because TensorFlow adds stages at the far end."""
    longest = [[0] * (len(built) + 1) for _ in range(len(ran) + 1)]
    for i in reversed(range(len(ran))):
        for j in reversed(range(len(built))):
            longest[i][j] = (
                longest[i + 1][j + 1] + 1 if ran[i] == built[j] else max(longest[i + 1][j], longest[i][j + 1])
            )
    pairs, i, j = [], 0, 0
    while longest[i][j]:
        if ran[i] == built[j]:
            pairs.append((i, j))
            i, j = i + 1, j + 1
        elif longest[i + 1][j] >= longest[i][j + 1]:
            i += 1
        else:
            j += 1
    return pairs


def _with_inner_datasets(stages: list[Stage]) -> Iterator[Stage]:
    """A dataset that `interleave` or `flat_map` opens was built by that stage's function."""
    by_path = {stage.path: stage for stage in stages}
    for stage in stages:
        if stage.built_in is None and (opener := by_path.get(stage.path.partition("[]")[0])):
            stage = replace(stage, file=opener.file, line=opener.line, function=opener.function)
        yield stage


def _python_bound(stage: Stage, producers: Mix) -> Stage:
    """Python that mostly sleeps or reads, or is mostly inside a numeric library, is not held back by the GIL."""
    own = {blame: share for blame, share in producers.items() if blame.where.function == stage.function}
    mix = own or producers
    if stage.bound != "gil" or not mix:
        return stage
    if stage.file is None:  # Keras built it around the user's generator or PyDataset
        where = max(mix, key=mix.__getitem__).where
        stage = replace(stage, file=where.file, line=where.line, function=where.function)
    half = sum(mix.values()) / 2
    if sum(share for blame, share in mix.items() if blame.where.library in _WAITING) > half:
        return replace(stage, bound="io")
    in_libraries = sum(share for blame, share in mix.items() if blame.where.library not in (None, "python", *_WAITING))
    return replace(stage, bound="cpu") if in_libraries > half else stage
