"""How to shrink a job's thread pools."""

from __future__ import annotations

from tfscope.analyzers.facts import Job


def thread_limits(job: Job) -> str:
    """Return the settings and their value, as the end of a sentence."""
    threads = max(int(job.cores or 1), 1)
    return (
        f"intra_op and inter_op parallelism, num_parallel_calls and OMP_NUM_THREADS to at most {threads} "
        "(on TensorFlow with tf.config.threading, before the first op)."
    )
