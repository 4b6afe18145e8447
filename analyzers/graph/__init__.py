"""The op graph of a representative step."""

from tfscope.analyzers.graph.model import Node, StepGraph
from tfscope.analyzers.graph.structure import Structure, structure_of

__all__ = ["Node", "StepGraph", "Structure", "structure_of"]
