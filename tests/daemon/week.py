"""Feeds made-up training through the daemon's own writer, epoch log and thinning, far faster than real time."""

import numpy as np

from tfscope.daemon import retention
from tfscope.daemon.epochs import EpochLog
from tfscope.live.continuation import ContinuingWriter
from tfscope.recording.notes import Ended, Process, Site, Thread
from tfscope.recording.tables import Calls, Counters, FrameInterner, Samples, Steps
from tfscope.storage import manifest

S, HOUR = 10**9, 3600 * 10**9
STEPS_AN_EPOCH = 6000


def record_hours(recording, start_ns, hours, steps_per_s, config):
    """One stretch of recording an hour, each followed by upkeep. Yields the recording's usage after each."""
    manifest.create(recording, ["python", "train.py"])
    epochs, each = EpochLog(), int(600 * steps_per_s)
    for hour in range(hours):
        writer, interner = ContinuingWriter(recording, "host-7"), FrameInterner()
        writer.note(Process(pid=7, mode="attach", start_ns=start_ns + hour * HOUR), Thread(7, 1, "MainThread"))
        writer.note(Site(0, "train", "step"))
        lines = [interner.intern([("/job/train.py", 1, "<module>"), ("/job/train.py", n, "f")]) for n in (10, 20)]
        writer.append(interner.take())
        for part in range(6):
            number = (hour * 6 + part) * each + np.arange(each)
            starts = start_ns + (number * (S / steps_per_s)).astype(np.int64)
            ends = starts + int(S / steps_per_s / 2)
            epoch, index = np.divmod(number, STEPS_AN_EPOCH)
            steps = Steps.of(start_ns=starts, end_ns=ends, epoch=epoch + 1, index=index)
            seconds = starts[0] + np.arange(0, 600, 5) * S
            frames = np.where(np.arange(120) % 4, *lines)
            writer.append(steps)
            writer.append(Calls.of(start_ns=starts, end_ns=ends))
            writer.append(Samples.of(start_ns=seconds, end_ns=seconds + 5 * S, pid=7, thread=1, frame=frames))
            writer.append(Counters.of(time_ns=seconds, name="cpu.process_s", value=seconds / S))
            writer.note(*epochs.add_steps(steps))
        now_ns = start_ns + (hour + 1) * HOUR
        writer.note(Ended(now_ns, False))
        writer.close()
        for _ in range(2):  # the daemon looks again within a minute, and finds the summaries that thinning stored
            for cut in retention.plan([retention.measure(recording)], [recording], config, now_ns):
                cut.apply()
        yield retention.measure(recording)
