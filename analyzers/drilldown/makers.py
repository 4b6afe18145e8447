"""Lead from a tf.data stage or an op to the user's line that made it."""

from __future__ import annotations

from dataclasses import replace

from tfscope.analyzers.diagnoses.pipeline import stages_waiting_for_refill
from tfscope.analyzers.workload import Workload
from tfscope.report.findings import Where

Place = tuple[str, int]
"""A file and a line."""


class Makers:
    def __init__(self, work: Workload) -> None:
        self._refilling = stages_waiting_for_refill(work)
        self._of_stage = {
            stage.name: Where(stage.file, stage.line, stage.function or stage.name) for stage in work.pipeline
        }
        self._of_op = {f"{op.name}:{op.type}": Where(op.file, op.line) for op in work.ops}
        # Findings name an op's line by its origin, so that comes first.
        self._of_op |= {name: origin.where for name, origin in work.origins.items() if origin.where.file}

    def placed(self, where: Where) -> Where:
        """Return the place with the line that made its stage or op, unless it already has a line."""
        if where.file:
            return where
        if where.stage in self._refilling:
            where = replace(where, stage=self._refilling[where.stage])
        maker = self._of_op.get(where.op or "")
        if where.stage:
            maker = self._of_stage.get(where.stage)
        if maker is None or not maker.file:
            return where
        return replace(where, file=maker.file, line=maker.line, function=maker.function)
