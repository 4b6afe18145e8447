"""Summaries, logs or files are written in the loop. Write them less often.

Training stops for each write, and a summary of a tensor first waits for the device.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.host._frequency import EVERY, steps_in_epoch
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.host import FileAccess, SummaryWriting
from tfscope.analyzers.symptoms.python import PythonWork
from tfscope.analyzers.symptoms.wording import code_name

_READING = (".read", ".readline", ".read_bytes", ".read_text", ".load", ".load_weights", ".loadtxt", ".read_csv")


def advise(writing: PythonWork) -> Advice | None:
    if writing.in_fit or writing.line_calling(".load_model"):  # which `build-once` answers
        return None
    if writing.line_calling(*_READING):
        fix = "Read the data once before training, or ahead of time in another thread."
        return Advice(fix=fix, effect=AtStake(writing.cost_s))
    if (writing.where.file, writing.where.function) in writing.work.callbacks:
        return Advice(
            why="A callback does it after every batch.",
            fix=f"Have the callback run {code_name(writing.where)} less often: once an epoch, in on_epoch_end.",
            effect=writing.less_often(steps_in_epoch(writing.job)),
        )
    what = "the summaries" if isinstance(writing, SummaryWriting) else "it"
    fix = f"Write {what} less often: every {EVERY}th time, or once an epoch."
    return Advice(fix=fix, effect=writing.less_often(EVERY))


RULE = Rule(
    id="write-less-often",
    title="Reading or writing in the loop",
    why=__doc__,
    symptoms=(FileAccess, SummaryWriting),
    priority=Priority.GENERAL + 1,
    results="identical",
    advise=advise,
    example=Example(
        setup='tf.summary.create_file_writer("logs").set_as_default()',
        before="""
            for step in range(100):
                train_step(x[:32], y[:32])
                tf.summary.histogram("inputs", x, step)
        """,
        after="""
            for step in range(100):
                train_step(x[:32], y[:32])
            tf.summary.histogram("inputs", x, step)
        """,
    ),
)
