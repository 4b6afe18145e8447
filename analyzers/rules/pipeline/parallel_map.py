"""A costly `map` takes one element at a time. Run its calls in parallel.

The elements still come out in order. If the function draws at random, each element may get other numbers than before,
so `tune` does not try that case.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from tfscope.analyzers.facts.pipelines import first_of, returned_stages
from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule, Search, gains
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.rules.edits import AppendCall
from tfscope.analyzers.rules.pipeline._parallel import ASSUMPTIONS, READERS, parallel_change, parallel_changes
from tfscope.analyzers.symptoms.input import InputWait

# Calls into h5py take a lock of its own. Python whose library is unknown may hold the GIL.
_SERIAL_LIBRARIES = (None, "h5py")


def _is_serial(wait: InputWait) -> bool:
    if wait.traced and (wait.traced.parallelism or 1) > 1:
        return False
    return wait.stage is None or wait.stage.kind != "ParallelMap" or wait.stage.size == 1


def advise(wait: InputWait) -> Advice | None:
    cores = wait.job.cores
    if not (cores and wait.is_map and wait.users_dataset and _is_serial(wait)) or wait.is_cheap_per_element:
        return None
    if wait.stage and wait.stage.stateful:
        return None
    if wait.python and (wait.holds_gil or wait.where.library in _SERIAL_LIBRARIES):
        return None
    ahead = "" if first_of(wait.downstream, "Prefetch") else ", and end the pipeline with .prefetch(tf.data.AUTOTUNE)"
    return Advice(
        why=f"It handles one element at a time, and the job has {cores:g} cores.",
        fix=f"Pass num_parallel_calls=tf.data.AUTOTUNE to {wait.name}{ahead}.",
        effect=wait.spread_over(READERS if wait.idle else cores, wait.all_gil_s),
    )


def edit(wait: InputWait) -> Change:
    change = parallel_change(wait.job, "Map", [wait.stage] if wait.stage else [])
    if change.edits and not first_of(wait.downstream, "Prefetch"):
        end, _ = returned_stages(wait.pipeline)[0]
        return replace(change, edits=(*change.edits, AppendCall(end, f"prefetch(tf.{wait.job.survey.autotune})")))
    return change


RULE = Rule(
    id="parallel-map",
    title="A map on one thread",
    why=__doc__,
    finding="input-serial-map",
    symptoms=(InputWait,),
    priority=Priority.STRUCTURE,
    results="identical",
    blockers=(OTHER_BACKEND,),
    assumptions=ASSUMPTIONS,
    search=Search(changes=partial(parallel_changes, kind="Map"), gain=gains.of_parallel_input, saves="input"),
    advise=advise,
    edit=edit,
    example=Example(
        before="""
            data = photos.repeat(3).map(decode)
            model.fit(data.batch(32), verbose=2)
        """,
        after="""
            data = photos.repeat(3).map(decode, num_parallel_calls=tf.data.AUTOTUNE)
            model.fit(data.batch(32).prefetch(tf.data.AUTOTUNE), verbose=2)
        """,
    ),
)
