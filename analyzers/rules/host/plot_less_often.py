"""A figure is drawn in the loop. Keep the numbers, and draw them at the end.

Drawing and saving one figure takes about a tenth of a second.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.host._frequency import EVERY
from tfscope.analyzers.symptoms.python import PythonWork


def advise(work: PythonWork) -> Advice | None:
    if not work.repeated or not (work.where.library == "matplotlib" or work.line_calling(".savefig")):
        return None
    return Advice(
        fix=f"Draw only every {EVERY}th time, or keep the numbers and draw one figure of them all at the end.",
        effect=work.less_often(EVERY),
    )


RULE = Rule(
    id="plot-less-often",
    title="A figure that is drawn in the loop",
    why=__doc__,
    symptoms=(PythonWork,),
    priority=Priority.GENERAL + 4,
    results="identical",
    advise=advise,
    example=Example(
        needs="matplotlib",
        runs_in_tests=False,
        setup="""
            from matplotlib.figure import Figure

            def plot(losses):
                figure = Figure()
                figure.subplots().plot(losses)
                figure.savefig("loss.png")

            losses = []
        """,
        before="""
            for step in range(25):
                losses.append(train_step(x[:32], y[:32]))
                plot(losses)
        """,
        after="""
            for step in range(25):
                losses.append(train_step(x[:32], y[:32]))
            plot(losses)
        """,
    ),
)
