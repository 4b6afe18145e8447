"""An archive, such as an `.npz`, is unpacked for each read. Load its arrays once.

`np.load` on an archive reads nothing. Each `archive[name]` then unpacks that whole array.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.python import PythonWork


def advise(work: PythonWork) -> Advice | None:
    if not work.repeated or work.where.library != "zlib":
        return None
    return Advice(
        why="That is reading from an archive, which unpacks a whole array or file each time that one is asked for.",
        fix="Read each array into memory once, before training, or store it uncompressed (.npy) and memory-map that.",
        effect=AtStake(work.cost_s),
    )


RULE = Rule(
    id="decompress-once",
    title="An archive that is unpacked again and again",
    why=__doc__,
    symptoms=(PythonWork,),
    priority=Priority.LINE + 5,
    results="identical",
    assumptions=("The data fits in memory.",),
    advise=advise,
    example=Example(
        setup='np.savez_compressed("rows.npz", x=x)',
        before="""
            archive = np.load("rows.npz")
            for rows in rng.integers(4096, size=(400, 32)):
                batch = archive["x"][rows]
                train_step(batch, y[rows])
        """,
        after="""
            table = np.load("rows.npz")["x"]
            for rows in rng.integers(4096, size=(400, 32)):
                batch = table[rows]
                train_step(batch, y[rows])
        """,
    ),
)
