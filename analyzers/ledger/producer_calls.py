"""Leave out the time for which a thread of tf.data's was idle between two calls of the user's Python.

py-spy does not say that such a thread has left Python, so the last line that it saw there stands until the next call.
That line is most often the function's last, whatever it costs.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tfscope.recording.tables import Samples
from tfscope.report.machine import Op

# A call was followed from line to line if rows that are shorter than a call cover this share of one.
FOLLOWED_SHARE = 0.25
# From this many such calls, they speak for the rest.
LEAST_FOLLOWED = 5


def usual_call_s(ops: Iterable[Op]) -> float:
    """Return how long a call of the input pipeline's costliest Python function took in the traces; 0 if none shows."""
    calls = (op for op in ops if op.category == "input" and "PyFunc" in op.type and op.count)
    costliest = max(calls, key=lambda op: op.self_s, default=None)
    return costliest.self_s / costliest.count if costliest else 0.0


def while_at_work(samples: Samples, call_s: float) -> Samples:
    """Return the rows of the calls that were followed, each cut off at `call_s`. With too few, return all the rows."""
    rows = samples[np.lexsort((samples.start_ns, samples.thread, samples.pid))]
    length_ns, call_ns = rows.end_ns - rows.start_ns, int(call_s * 1e9)
    is_long = length_ns > call_ns
    if not call_ns or is_long.sum() < LEAST_FOLLOWED:
        return samples
    is_apart = (rows.thread[1:] != rows.thread[:-1]) | (rows.start_ns[1:] != rows.end_ns[:-1])
    burst = np.append(0, np.cumsum(is_long[:-1] | is_apart))
    seen_ns = np.bincount(burst, length_ns * ~is_long).astype(np.int64)[burst]
    is_followed = seen_ns >= FOLLOWED_SHARE * call_ns
    if (is_followed & is_long).sum() < LEAST_FOLLOWED:
        return samples
    left_ns = np.maximum(call_ns - seen_ns, int(np.median(length_ns[~is_long])))
    return replace(rows, end_ns=np.where(is_long, rows.start_ns + left_ns, rows.end_ns))[is_followed]
