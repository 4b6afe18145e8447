"""Every threshold that decides whether a job is slowed or stuck. docs/incidents.md states them for users."""

# A step is overdue after this long, or after this many times a recent step. Until then the job is between two steps.
OVERDUE_S = 2.5
OVERDUE_STEPS = 3

# A job is slowed once this many spans in a row, over this many seconds, each took SLOW_SPAN_FACTOR times the usual,
# and their median took SLOWED_FACTOR times the usual. Neighbours and clocks move a machine's speed by tens of percent,
# so anything smaller or shorter is noise.
SLOWED_SPANS = 4
SLOWED_S = 20.0
SLOW_SPAN_FACTOR = 1.5
SLOWED_FACTOR = 1.75

# It has recovered once this many spans in a row, over this many seconds, took less than RECOVERED_FACTOR times the
# usual. The gap between the two factors keeps a job near the limit from raising one incident after another.
RECOVERED_SPANS = 3
RECOVERED_S = 8.0
RECOVERED_FACTOR = 1.35

# No stall is an incident before this many steps' time has passed.
STALL_STEPS = 5
# How long a job may use no CPU and do no I/O inside its training loop. This is the shortest of the stall limits.
IDLE_STALL_S = 35.0
# How long it may run the user's own code without finishing a step.
SPINNING_STALL_S = 45.0
# TensorFlow can idle for up to a minute when an iterator is dropped, and then goes on.
DROPPED_ITERATOR_STALL_S = 70.0
# How long it may take no step when it could have a reason: compiling, saving, validating or waiting for a child.
EXCUSED_STALL_S = 600.0
