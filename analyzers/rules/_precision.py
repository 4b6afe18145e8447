"""What the rules about precision share."""

from __future__ import annotations

from tfscope.analyzers.facts import Job
from tfscope.analyzers.rules.edits import SetArgument
from tfscope.recording.model_notes import Choice

# The CPU flags, as /proc/cpuinfo names them, that stand for instructions in each 16-bit type.
_CPU_FLAGS = {
    "float16": {"avx512_fp16", "amx_fp16", "asimdhp"},
    "bfloat16": {"avx512_bf16", "amx_bf16", "bf16"},
}
HALF_TYPES = tuple(_CPU_FLAGS)


def cpu_has(job: Job, dtype: str) -> bool:
    return bool(_CPU_FLAGS[dtype].intersection(job.work.process.cpu_flags or ()))


def policy_call(name: str) -> str:
    return f'keras.mixed_precision.set_global_policy("{name}")'


def set_policy(choice: Choice, name: str) -> SetArgument:
    """Return the edit of the job's own call that sets the policy."""
    return SetArgument(choice.place, ("set_global_policy", "set_dtype_policy"), "policy", f'"{name}"', position=0)
