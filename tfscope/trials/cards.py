"""Find out from NVML whether the GPUs are free for a copy, and whether it uses them, whichever its framework is."""

from __future__ import annotations

import os
from collections.abc import Sequence

from tfscope.collectors.process.nvml import CardUse, card_uses
from tfscope.recording import InputError
from tfscope.report.text import size

# A CUDA context takes more memory than this.
CONTEXT_BYTES = 100 * 2**20
# In a container NVML may list no process. More memory than this is then taken for another job's, and not a desktop's.
DESKTOP_BYTES = 2 * 2**30


def free_cards() -> list[CardUse]:
    """Return the cards that a copy would see. Raise InputError if another job holds one."""
    cards = card_uses(os.environ)
    for card in cards:
        if card.pids or card.used_bytes > DESKTOP_BYTES:
            holder = f"process {card.pids[0]}" if card.pids else "another process"
            raise InputError(
                f"GPU {card.position} is in use by {holder}, which holds {size(card.used_bytes)}. A copy of the job "
                "could take its memory, and would be timed wrongly. End it, or set CUDA_VISIBLE_DEVICES to a free "
                "GPU, or to nothing for a job on the CPU"
            )
    return cards


def count_in_use(idle: Sequence[CardUse]) -> int:
    """Return how many cards have gained a context since they were `idle`."""
    before = {card.uuid: card.used_bytes for card in idle}
    now = card_uses(os.environ) if idle else []
    return sum(card.used_bytes - before.get(card.uuid, card.used_bytes) > CONTEXT_BYTES for card in now)
