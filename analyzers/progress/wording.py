"""The sentences that describe a live job's progress."""

from __future__ import annotations

from pathlib import PurePath

from tfscope.report.progress import Progress, ThreadState
from tfscope.report.text import duration

SUSPENDED = "Suspended: a signal has stopped the job, and SIGCONT resumes it."
STEPS_INVISIBLE = "Working in TensorFlow, but from outside its steps cannot be seen; the probe would count them."
# Rates within this factor of each other are described as the same.
SAME_RATE_FACTOR = 1.15


def too_early(stepless_s: float) -> str:
    return f"No step seen in {duration(stepless_s)}; it is too early to say why."


def without_stacks(idle_s: float | None) -> str:
    signs = "is using a CPU, disk or GPU"
    if idle_s is not None:
        signs = f"has used no CPU and done no I/O for {duration(idle_s)}"
    return f"The job {signs}. Without its stacks, that does not say if it is advancing."


def idle(idle_s: float, threads: tuple[ThreadState, ...]) -> str:
    opening = f"Stuck for at least {duration(idle_s)}: no step, no CPU or I/O, and no stack has changed."
    return " ".join([opening, *_thread_places(threads)])


def busy(stepless_s: float, threads: tuple[ThreadState, ...]) -> str:
    opening = f"Busy: working, but no step has finished in {duration(stepless_s)}."
    return " ".join([opening, *_thread_places(threads)])


def thread_action(thread: ThreadState) -> str:
    """Return the verb that goes before a thread's place: "is", or "waits for a lock"."""
    return f"waits for {thread.waits_for}" if thread.waits_for else "is"


def _thread_places(threads: tuple[ThreadState, ...]) -> list[str]:
    """Return a sentence for the training thread, and one for each of the first two others in the user's code."""
    in_own_code = [thread for thread in threads[1:] if thread.own_code]
    sentences = []
    for thread in [*threads[:1], *in_own_code[:2]]:
        name = thread.name[:1].upper() + thread.name[1:]
        place = f"{thread.function} ({PurePath(thread.file).name}:{thread.line})"
        sentences.append(f"{name} {thread_action(thread)} in {place}.")
    return sentences


def advancing(progress: Progress, slowdown: float | None) -> str:
    if progress.phase is None:
        return "Progressing: it keeps calling the model, but its steps cannot be counted."
    parts = ["training" if progress.phase == "train" else "evaluating"]
    if progress.epoch:
        parts.append(_count("epoch", progress.epoch, progress.epochs))
    if progress.step is not None:
        parts.append(_count("step", progress.step, progress.steps))
    parts += _rates(progress)

    opening = f"Slowed to {slowdown:.1f}× its usual step time" if slowdown else "Progressing"
    time_left = "The time left is unknown (--total-steps gives it)"
    if progress.eta_s is not None:
        time_left = f"About {duration(progress.eta_s)} left"
    return f"{opening}: {', '.join(parts)}. {time_left}."


def _count(noun: str, number: int, total: int | None) -> str:
    return f"{noun} {number:,} of {total:,}" if total else f"{noun} {number:,}"


def _rates(progress: Progress) -> list[str]:
    rate = progress.steps_per_s
    if not rate:
        # Epochs that are shorter than the time between two readings have no step rate.
        return [f"{duration(progress.epoch_s)} an epoch"] if progress.epoch_s else []
    parts = [f"{rate:,.0f} steps/s" if rate >= 100 else f"{rate:.3g} steps/s"]
    if progress.phase == "eval" and progress.earlier_steps_per_s:
        ratio = rate / progress.earlier_steps_per_s
        if 1 / SAME_RATE_FACTOR < ratio < SAME_RATE_FACTOR:
            parts.append("the same rate as earlier passes")
        else:
            parts.append(f"{ratio:.2g}× the rate of earlier passes")
    return parts
