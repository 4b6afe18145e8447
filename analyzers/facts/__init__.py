"""What is known about a job. Diagnoses and rules read this, and nothing else."""

from tfscope.analyzers.facts.job import Job

__all__ = ["Job"]
