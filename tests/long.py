"""A long, made-up job, written to disk two minutes at a time as a recorder would write it."""

from tests.built import PID, SAVE, Job
from tfscope.recording.notes import Mark
from tfscope.recording.tables import Counters, StepKind
from tfscope.storage import manifest, store

S = 10**9
EPOCH_STEPS = 300


def long_job(epochs, host_s=lambda epoch, index: 0.1, announced=True):
    """An epoch is 300 steps of 0.2 s, each after some numpy, then ten of validation and a checkpoint."""
    job = Job()
    job.python(5, "load")
    for epoch in range(1, epochs + 1):
        job.rank.add(*[Mark(job.now_ns, "epoch_begin", epoch)] * announced)
        for index in range(EPOCH_STEPS):
            job.step(0.2, epoch if announced or epoch > 1 else 0, index)
            job.python(host_s(epoch, index))
        for index in range(10 * announced):
            job.step(0.1, epoch, index, kind=StepKind.EVAL)
        job.call(2, site=SAVE)
    [rank] = job.recording().ranks
    times_ns = range(S, job.now_ns, 5 * S)
    rank.counters = Counters.of(time_ns=times_ns, name="cpu.process_s", value=[ns / S for ns in times_ns])
    rank.raw_notes["SourceLine"] = list(dict.fromkeys(rank.raw_notes["SourceLine"]))
    return rank


def writing(rank, path):
    """Yields after each two minutes."""
    manifest.create(path, ["python", "train.py"])
    for start_ns in range(0, int(rank.samples.end_ns[-1]), 120 * S):
        writer = store.Writer(path, f"host-{PID}", resume=True)
        if not start_ns:
            writer.append(rank.frames)
            notes = [(kind, text.decode()) for kind, texts in rank.raw_notes.items() for text in texts]
            writer.raw_notes([note for note in notes if note[0] not in ("Mark", "Ended")])
        writer.note(*(mark for mark in rank.notes(Mark) if start_ns <= mark.time_ns < start_ns + 120 * S))
        for table in (rank.steps, rank.calls, rank.samples, rank.counters):
            times_ns = table.time_ns if table is rank.counters else table.end_ns
            writer.append(table[(times_ns >= start_ns) & (times_ns < start_ns + 120 * S)])
        if start_ns + 120 * S >= rank.samples.end_ns[-1]:
            writer.raw_notes([("Ended", rank.raw_notes["Ended"][0].decode())])
        writer.close()
        yield


def written(rank, path):
    list(writing(rank, path))
    return path
