"""When ranks stall together, most are only waiting for the one that is somewhere else."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

MAX_NAMED = 6


def odd_one_out(places: Mapping[int, str], waiting: frozenset[int] = frozenset()) -> tuple[int | None, str]:
    """Return the one rank that is somewhere else than the rest, if there is one, and a sentence on where each is.

    `waiting` are the ranks that wait inside TensorFlow. Of two ranks, that tells which one holds the other up.
    """
    ranks_by_place: dict[str, list[int]] = defaultdict(list)
    for rank, place in sorted(places.items()):
        ranks_by_place[place].append(rank)
    groups = sorted(ranks_by_place.items(), key=lambda group: (-len(group[1]), group[1][0] not in waiting))
    listed = "; ".join(f"{_subject(ranks)} in {place}" for place, ranks in groups[:MAX_NAMED])

    _, majority = groups[0]
    alone = [ranks[0] for _, ranks in groups[1:] if len(ranks) == 1]
    majority_is_waiting = len(majority) > 1 or (majority[0] in waiting and waiting.isdisjoint(alone))
    if len(alone) == 1 and majority_is_waiting:
        return alone[0], f"Rank {alone[0]} is the odd one out: {listed}."
    return None, f"By stack: {listed}."


def _subject(ranks: list[int]) -> str:
    if len(ranks) == 1:
        return f"rank {ranks[0]} is"
    named = ", ".join(map(str, ranks[:MAX_NAMED]))
    if len(ranks) > MAX_NAMED:
        named += f" and {len(ranks) - MAX_NAMED:,} more"
    return f"ranks {named} are"
