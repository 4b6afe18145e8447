"""Functions that are traced or compiled more than once, and graphs that grow."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tfscope.analyzers.diagnoses.dispatch import looped_calls
from tfscope.analyzers.diagnoses.grouping import FileLine, costliest, grouped, line_of, total
from tfscope.analyzers.facts import Job
from tfscope.analyzers.symptoms.base import Symptom
from tfscope.analyzers.symptoms.compiling import (
    FirstCompile,
    GrowingGraph,
    ManyGraphs,
    NewSessions,
    RepeatedSetup,
    Retracing,
    UncountedTracing,
    UnplacedCompiling,
    XlaRecompilation,
)
from tfscope.analyzers.symptoms.wording import at
from tfscope.analyzers.timeline import Seconds, added
from tfscope.analyzers.workload import Workload
from tfscope.recording.notes import Retrace, Site
from tfscope.report.findings import Where
from tfscope.report.text import counted, duration

# A second or third version (a last short batch, evaluation mode) is normal; more means that something keeps changing.
MIN_REPEATS = 3
# A Session's graph that has grown before this many runs is growing in a loop.
GROWING_RUNS = 8
# One call of `fit` or `predict` traces no more than this many functions of Keras's own.
KERAS_TRACES = 10
# Tracing in warm-up is named beside the rest if it adds this share.
NOTABLE_WARM_UP = 0.1
_REASON_IN_WORDS = re.compile(
    r"the shape of `(?P<shaped>.*)` changes, as from (?P<before>.*) to (?P<after>.*)"
    r"|`(?P<named>.*)` is a Python (?P<type>\w+)"
)


def growing_graph(job: Job) -> Iterator[Symptom]:
    if not _graph_grows(job.work):
        return
    first = job.work.graph_sizes[0]
    last = job.work.graph_sizes[-1]
    where = Where(last.file, last.line, last.function)
    seconds = job.seconds_in("compile", "framework")
    evidence = (
        f"The graph keeps growing, from {first.ops:,} ops to over {last.ops:,}: new ones are made{at(where)}, and "
        f"Session.run has to take in the changed graph each time. That and dispatch take {duration(total(seconds))}."
    )
    yield GrowingGraph(job=job, category="compile", seconds=seconds, where=where, evidence=evidence)


def _graph_grows(work: Workload) -> bool:
    return bool(work.graph_sizes) and work.graph_sizes[-1].runs >= GROWING_RUNS


def recompilation(job: Job) -> Iterator[Symptom]:
    if _graph_grows(job.work):
        return
    found = []
    for line, seconds in _compiling_by_line(job).items():
        if job.matters(total(seconds)) and (symptom := _compiling_at(job, line, seconds)):
            found.append(symptom)
    recompiled = [each for each in found if isinstance(each, Retracing) and _is_recompiled(each.site, each.retrace)]
    if recompiled:
        yield _calls_of_compile(job, recompiled)
    yield from (each for each in found if each not in recompiled)


def _is_recompiled(site: Site, retrace: Retrace) -> bool:
    return retrace.cause == "new_function" and site.kind == "train" and bool(site.api)


def _calls_of_compile(job: Job, steps: list[Retracing]) -> Retracing:
    """One call of `compile` may discard the steps of several models, as in a GAN, so they are one symptom."""
    work = job.work
    compiling = {}
    for blame, seconds in job.seconds_in("framework", "host").items():
        source = work.line_at(blame.where)
        if source and any(call.endswith(".compile") for call in source.calls or ()):
            compiling[blame] = seconds
    if len(steps) == 1 and not compiling:
        return steps[0]
    seconds = added([*(each.seconds for each in steps), compiling])
    where = replace(costliest(compiling), library=None) if compiling else steps[0].where
    places = " and ".join(each.where.place or "" for each in steps)
    subject = "A model is" if len(steps) == 1 else "Models are"
    evidence = (
        f"{subject} compiled again and again, so training at {places} was traced "
        f"{sum(each.times for each in steps):,} times. That takes {duration(total(seconds))}."
    )
    return replace(steps[0], seconds=seconds, where=where, evidence=evidence)


def _compiling_at(job: Job, line: FileLine, seconds: Seconds) -> Symptom | None:
    work = job.work
    took = _took(work, seconds)
    where = next((blame.where for blame in seconds if line_of(blame.where) == line), None)
    where = where or max(seconds, key=seconds.__getitem__).where
    first_compile = partial(FirstCompile, job=job, category="compile", seconds=seconds, where=where, severity="info")
    if where.file is None:
        when = " in the middle of training" if work.step_count else ""
        return UnplacedCompiling(
            job=job,
            category="compile",
            seconds=seconds,
            where=where,
            evidence=f"Tracing or compilation takes {took}{when}.",
            explanation="`tfscope run` or `tfscope attach` names the function, and the argument that varies.",
            severity=None if work.step_count else "info",
        )
    if not work.probed:
        return UncountedTracing(
            job=job,
            category="compile",
            seconds=seconds,
            where=where,
            evidence=f"Tracing{at(where)} takes {took}. How often each function is traced is unknown.",
            explanation=(
                "If it goes on after the first steps, `tfscope run` or `tfscope attach` names the argument that varies."
            ),
            severity="info",
        )
    site = _most_compiled(work, line)
    if site is None or _times_compiled(work, site) <= MIN_REPEATS:
        if line in looped_calls(work):  # that symptom includes it
            return None
        evidence = f"Tracing and compiling{at(where)} takes {took}."
        if site and (reason := _why_traced_again(work, site)):
            evidence += f" The function is traced again, because {reason}."
            return first_compile(evidence=evidence, explanation="That is paid once for each version of it.")
        if _keras_traces_often(work, line):
            return first_compile(evidence=evidence, explanation="Keras traces some functions of its own in each call.")
        return first_compile(evidence=evidence, explanation="It does not go on through the run.")
    if _commonest_retrace(work, site).cause == "new_model":
        ids = _sites_of_function(work, site)
        models = 1 + sum(note.cause == "new_model" for note in work.retraces if note.site in ids)
        evidence = f"{counted(models, 'different model')} are each traced{at(where)}. Together that takes {took}."
        has_shapes = any(_with_cause(note).cause == "shape" for note in work.retraces if note.site in ids)
        again = " A batch of another shape, such as a short last one, needs one more." if has_shapes else ""
        return first_compile(evidence=evidence, explanation=f"Each model needs a graph of its own.{again}")
    return _repeated_setup(job, seconds, where, site)


def _took(work: Workload, seconds: Seconds) -> str:
    """The first trace is in warm-up, which is no part of the ledger."""
    lines = {line_of(blame.where) for blame in seconds}
    warm_up = work.by_phase.get("warmup", {})
    first_s = sum(s for blame, s in warm_up.items() if blame.category == "compile" and line_of(blame.where) in lines)
    besides = f" (and {duration(first_s)} in warm-up)" if first_s > NOTABLE_WARM_UP * total(seconds) else ""
    return duration(total(seconds)) + besides


def _keras_traces_often(work: Workload, line: FileLine) -> bool:
    here = (site for site in work.sites.values() if line_of(site) == line and site.kind == "trace" and site.api)
    return sum(work.calls.get(site.id, 0) for site in here) > KERAS_TRACES


def _why_traced_again(work: Workload, site: Site) -> str | None:
    retrace = _commonest_retrace(work, site)
    return _reason(site, retrace) if retrace.cause in ("shape", "python_value", "structure") else None


def _compiling_by_line(job: Job) -> dict[FileLine, Seconds]:
    """What each new Session pays, to restore and save too, goes with the step that it is opened for."""
    work = job.work
    groups = grouped(job.seconds_in("compile"), line_of)
    step = work.training_site
    if step and _times_compiled(work, step) > MIN_REPEATS and _commonest_retrace(work, step).cause == "new_session":
        others = [each for each in work.sites.values() if _commonest_retrace(work, each).cause == "new_session"]
        for line in set(map(line_of, others)) - {line_of(step)}:
            groups[line_of(step)] |= groups.pop(line, {})
    return groups


def _most_compiled(work: Workload, line: FileLine) -> Site | None:
    # Keras traces its own dataset functions in every `fit` and `predict`, which is no fault of the user's function.
    here = [site for site in work.sites.values() if line_of(site) == line and (site.kind != "trace" or not site.api)]
    return max(here, key=lambda site: (_times_compiled(work, site), site.kind == "train"), default=None)


def _sites_of_function(work: Workload, site: Site) -> list[int]:
    """One function's calls are of two sites where only some of its graphs were kept."""
    key = (site.file, site.line, site.name, site.kind)
    return [each.id for each in work.sites.values() if (each.file, each.line, each.name, each.kind) == key]


def _times_compiled(work: Workload, site: Site) -> int:
    return sum(work.compiling_calls.get(id, 0) for id in _sites_of_function(work, site))


def _commonest_retrace(work: Workload, site: Site) -> Retrace:
    ids = _sites_of_function(work, site)
    notes = _with_real_models(work, [_with_cause(note) for note in work.retraces if note.site in ids], site)
    counts = Counter((note.cause, note.argument) for note in notes)
    # Each model, the first one too, is also traced for its last, short batch.
    counts.update({key: count + 1 for key, count in counts.items() if key[0] in ("new_model", "rebuilt_model")})
    default = Retrace(0, site.id, cause="new_function" if site.kind == "trace" else None)
    return max(notes, key=lambda note: counts[note.cause, note.argument], default=default)


def _with_real_models(work: Workload, notes: list[Retrace], site: Site) -> list[Retrace]:
    """Earlier probes called a model new whenever another had been traced since. So count those that trained."""
    models = len({fit.model for fit in work.trainings if (fit.file, fit.line) == line_of(site)})
    if site.kind != "train" or not models or sum(note.cause == "new_model" for note in notes) < 2 * models:
        return notes
    return [replace(note, cause="new_function") if note.cause == "new_model" else note for note in notes]


def _with_cause(note: Retrace) -> Retrace:
    """The first recordings give the cause as a sentence."""
    if note.cause:
        return note
    found = _REASON_IN_WORDS.match(note.reason)
    if found is None:
        return Retrace(0, note.site, cause="new_function" if "anew" in note.reason else "structure")
    if found["shaped"]:
        return Retrace(0, note.site, "", "shape", *found.group("shaped", "before", "after"))
    return Retrace(0, note.site, "", "python_value", found["named"], found["type"], found["type"])


def _repeated_setup(job: Job, seconds: Seconds, where: Where, site: Site) -> RepeatedSetup:
    work = job.work
    times = _times_compiled(work, site)
    retrace = _commonest_retrace(work, site)
    traced = sum(work.tracing_calls.get(id, 0) for id in _sites_of_function(work, site))
    name = where.function or "A function"
    if site.api:
        name = f"The step of {site.api}"
    elif site.kind == "trace":
        name = "A function"
    kind: type[RepeatedSetup]
    if 2 * traced > times:
        kind = Retracing
        evidence = f"{name} was traced {traced:,} times"
    elif retrace.cause == "new_session":
        kind = NewSessions
        evidence = f"The graph was optimised and set up {times:,} times{at(where)}"
    elif site.jit:
        kind = XlaRecompilation
        compiler = "PyTorch" if work.framework == "PyTorch" else "XLA"
        compiled = f"the step of {site.api}" if site.api else name
        evidence = f"{compiler} compiled {compiled} {times:,} times"
    else:
        kind = ManyGraphs
        evidence = f"{name} ran {times:,} different graphs, each prepared anew"
    evidence += f", for {_took(job.work, seconds)}"
    if reason := _reason(site, retrace):
        evidence += f": {reason}"
    return kind(
        job=job,
        category="compile",
        seconds=seconds,
        where=where,
        evidence=f"{evidence}.",
        explanation="pretty_printed_concrete_signatures() on the function lists the versions that it has.",
        times=times,
        site=site,
        retrace=retrace,
    )


def _reason(site: Site, retrace: Retrace) -> str | None:
    if retrace.cause == "new_function" and site.kind == "trace":
        return "a dataset or function is built anew"
    if retrace.cause == "new_function" and site.api:
        return "the same model is compiled again each time"
    reasons = {
        "new_function": "the tf.function is created anew",
        "new_session": "each new Session does that again",
        "rebuilt_model": "a model of the same shape is built again each time",
        "shape": f"the shape of `{retrace.argument}` changes, as from {retrace.before} to {retrace.after}",
        "python_value": f"`{retrace.argument}` is a Python {retrace.after} that changes",
        "structure": "its arguments' types or structure change",
    }
    return reasons.get(retrace.cause or "")


DIAGNOSES = (growing_graph, recompilation)
