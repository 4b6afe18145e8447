"""A whole file is read for each batch or step. Load it once.

Even when the operating system has cached the file, it is parsed or copied again each time.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.python._lines import advice_on
from tfscope.analyzers.symptoms.python import PythonWork
from tfscope.analyzers.symptoms.wording import call_name

_READERS = (
    *("numpy.load", "numpy.loadtxt", "numpy.genfromtxt", "numpy.fromfile", "pickle.load", "json.load", "joblib.load"),
    *("pandas.read_csv", "pandas.read_parquet", "pandas.read_pickle", "pandas.read_hdf", "pandas.read_json"),
    *("scipy.loadmat", ".readlines"),
)


def advise(work: PythonWork) -> Advice | None:
    line = work.line_calling(*_READERS)
    if line is None or not work.repeated:
        return None
    call = str(line.call_of(*_READERS))
    other = ', or open it with mmap_mode="r" and read only the rows needed' if call == "numpy.load" else ""
    return advice_on(
        line,
        why=f"It reads and parses a whole file with {call_name(call)} each time.",
        fix=f"Load the data once, before training, and keep it in memory{other}.",
    )


RULE = Rule(
    id="load-once",
    title="A file that is read again and again",
    why=__doc__,
    symptoms=(PythonWork,),
    priority=Priority.LINE + 6,
    results="identical",
    assumptions=("The file does not change while the job runs.", "The data fits in memory."),
    advise=advise,
    example=Example(
        setup='np.savetxt("rows.csv", x)',
        before="""
            for rows in rng.integers(4096, size=(60, 32)):
                table = np.loadtxt("rows.csv", "float32")
                train_step(table[rows], y[rows])
        """,
        after="""
            table = np.loadtxt("rows.csv", "float32")
            for rows in rng.integers(4096, size=(60, 32)):
                train_step(table[rows], y[rows])
        """,
    ),
)
