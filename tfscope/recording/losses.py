"""Notes about what could not be recorded, and the warnings that they become."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import field

from tfscope.recording.kinds import note

_NO_MORE = " No more windows were taken."
_TROUBLES = {
    "fault": "The probe met a fault and switched itself off ({}).",
    "not_hooked": "The probe could not hook {}. Its calls were not timed, and steps that rest on them were not seen.",
    "no_profiler": "There are no trace windows: the job has not loaded TensorFlow 2.3 or later, or JAX.",
    "old_jax": "This JAX has no profiler options, so a window would trace every Python call." + _NO_MORE,
    "jax_gpus": "JAX's profiler cannot leave GPUs out, and tracing several can hang a job. --trace-devices allows it.",
    "no_stderr": "The job has no stderr, so TensorFlow would log each trace window into one of its files." + _NO_MORE,
    "job_traces": "The job traces its own steps (with RunOptions, or a server), and only one profiler can run."
    + _NO_MORE,
    "window_refused": "A trace window could not be opened ({})." + _NO_MORE,
    "window_failed": "A trace window failed ({})." + _NO_MORE,
    "window_slow": "A trace window held the job up for {} s." + _NO_MORE,
    "window_dropped": "A trace window was given up, because the process grew so much while it was open that the "
    "trace might have taken over 256 MB. No later window has replaced it.",
    "window_too_large": "A trace window was given up, because tracing its steps might have taken over 256 MB.",
    "step_too_large": "One step runs too many ops to trace within 256 MB, so only its start was traced." + _NO_MORE,
    "low_memory": "A trace window was not opened, because the job is close to its memory limit.",
    "pipeline_unread": "A tf.data pipeline could not be described ({}).",
    "bad_records": "Malformed records from the job were left out ({}).",
    "stacks_lost": "Some Python stacks are missing: py-spy could not write them to the temporary directory.",
}
_GAPS = {
    "write_failed": "could not be written. Is the disk full?",
    "mailbox_full": "could not be passed on by the probe. Is the temporary directory full? TMPDIR chooses another.",
    "mailbox_deleted": "are missing, because the probe's temporary directory was deleted. TMPDIR chooses another.",
    "probe_off": "are missing, because the probe switched itself off.",
    "abrupt_end": "are missing, because the job ended before the probe could send them.",
    "recorder_fault": "are missing, because the recorder met a fault.",
    "recording_deleted": "are missing, because the recording was deleted and begun again.",
    "unwatched": "are missing, because nothing was recording the job.",
}


@note("Trouble")
class Trouble:
    """Something that the probe or the recorder could not do."""

    code: str
    detail: str = ""

    def __str__(self) -> str:
        return _TROUBLES.get(self.code, f"The recorder reported {self.code} ({{}}).").format(self.detail)


@note("Gap")
class Gap:
    """A stretch whose records are missing. With no end, it lasts to the end of the recording."""

    start_ns: int
    end_ns: int | None
    cause: str


@note("Contents")
class Contents:
    """The rows in each segment that a recorder wrote, so that a file which is later lost or shortened is noticed."""

    rows: dict[str, int] = field(default_factory=dict)


def gap_warnings(gaps: Iterable[Gap], end_ns: int) -> Iterator[str]:
    """One for each cause."""
    seconds: dict[str, float] = defaultdict(float)
    reached_ns: dict[str, int] = defaultdict(int)
    for gap in sorted(gaps, key=lambda gap: gap.start_ns):
        start_ns = max(gap.start_ns, reached_ns[gap.cause])
        reached_ns[gap.cause] = max(gap.end_ns or end_ns, start_ns)
        seconds[gap.cause] += (reached_ns[gap.cause] - start_ns) / 1e9
    for cause, lost_s in seconds.items():
        what = f"the records of {lost_s:,.1f} s" if lost_s >= 0.1 else "some records"
        yield f"The recording is incomplete: {what} {_GAPS.get(cause, 'are missing.')}"
