"""Scattered rows are read from an HDF5 file. Load the array, or read runs of rows.

h5py has a high cost for each read, and reads and decompresses a whole chunk for any row in it.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.input import InputWait
from tfscope.report.text import size

# Reading this many times what the batches hold shows that whole chunks are read for parts of them.
OVERREAD = 3


def advise(wait: InputWait) -> Advice | None:
    if wait.where.library != "h5py":
        return None
    read = wait.work.change("io.read_chars")
    row_bytes = wait.pipeline[0].row_bytes if wait.pipeline else None
    used = (row_bytes or 0) * wait.examples_in_epoch * max(len(wait.work.epochs), 1)
    why = "h5py has a high cost for each read, and reads and decompresses a whole chunk for any row in it."
    if read and used and read >= OVERREAD * used:
        why = f"The job read {size(read)} for {size(used)} of batches: each row costs h5py the whole chunk around it."
    return Advice(
        why=why,
        fix=(
            "Load the array into memory once (dataset[:]) if it fits. If not, read each batch as one contiguous "
            "slice, or write the file with one example in a chunk."
        ),
        effect=AtStake(wait.cost_s),
    )


RULE = Rule(
    id="read-whole-chunks",
    title="Scattered reads from an HDF5 file",
    why=__doc__,
    symptoms=(InputWait,),
    priority=Priority.LINE + 9,
    results="identical",
    advise=advise,
    example=Example(
        setup="""
            import h5py

            with h5py.File("rows.h5", "w") as file:
                file.create_dataset("x", data=x, chunks=(2048, 32), compression="gzip")

            def batches():
                for rows in rng.integers(4096, size=(50, 32)):
                    yield np.stack([stored[row] for row in rows]), y[rows]
        """,
        before="""
            stored = h5py.File("rows.h5", rdcc_nbytes=0)["x"]
            model.fit(batches(), verbose=2)
        """,
        after="""
            stored = h5py.File("rows.h5", rdcc_nbytes=0)["x"][:]
            model.fit(batches(), verbose=2)
        """,
    ),
)
