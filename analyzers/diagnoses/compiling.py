"""Functions that are traced or compiled more than once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from tfscope.analyzers.diagnoses.context import Context, grouped, total
from tfscope.recording.notes import Retrace
from tfscope.recording.tables import CallFlag
from tfscope.report.findings import Finding, Where
from tfscope.report.text import counted, duration

# A second or third version (a last short batch, evaluation mode) is normal; more means that something keeps changing.
MIN_REPEATS = 3


def recompilation(context: Context) -> Iterator[Finding]:
    analysis = context.analysis
    calls, retraces = analysis.rank.calls, analysis.rank.notes(Retrace)
    for (file, line), seconds in grouped(context.seconds_in("compile"), lambda w: (w.file, w.line)).items():
        if not context.matters(cost_s := total(seconds)):
            continue
        where, phase = max(seconds, key=seconds.__getitem__).where, context.phase_of(seconds)
        sites = {site.id for site in analysis.sites.values() if (site.file, site.line) == (file, line)}
        flags = [
            flags
            for site, flags in zip(calls.site[calls.flags != 0], calls.flags[calls.flags != 0], strict=True)
            if site in sites
        ]
        traced = sum(bool(each & CallFlag.TRACED) for each in flags)
        reasons = Counter(note.reason.partition(", as from")[0] for note in retraces if note.site in sites)
        reason = next(
            (
                n.reason
                for n in retraces
                if n.site in sites and n.reason.startswith(max(reasons, key=reasons.__getitem__))
            ),
            "",
        )
        name = where.function or "A function"
        if file is not None and len(flags) <= MIN_REPEATS:
            evidence = f"{name} is traced or compiled for the first time, which takes {duration(cost_s)}."
            fix = "Nothing to change: it does not recur."
            yield context.finding(
                "first-compile", "compile", cost_s, where, evidence, fix, phase=phase, severity="info"
            )
            continue
        if file is None:
            slug, evidence = (
                "recompilation",
                f"Tracing or compilation takes {duration(cost_s)} in the middle of training.",
            )
        elif traced * 2 > len(flags):
            slug, evidence = "retracing", f"{name} was traced {counted(traced, 'time')}"
        else:
            slug, evidence = "xla-recompilation", f"XLA compiled {name} {counted(len(flags), 'time')}"
        if file is not None:
            evidence += f", for {duration(cost_s)}" + (f": {reason}." if reason else ".")
        saving = context.removing(cost_s, 1.0, 0.8)
        yield context.finding(slug, "compile", cost_s, where, evidence, _fix(slug, reason, where), saving, phase=phase)


def _fix(slug: str, reason: str, where: Where) -> str:
    argument = f"`{reason.split('`')[1]}`" if "`" in reason else "its inputs"
    if "anew" in reason:
        return f"Create the tf.function (or the model) once, outside the loop that calls it at {where.place}."
    if "is a Python" in reason:
        return f"Pass {argument} as a tensor (tf.constant), or keep it in a tf.Variable."
    if slug == "retracing":
        return f"Give the tf.function an input_signature with None where the shape of {argument} varies."
    return f"Pad {argument} to one length or a few bucket lengths, or turn XLA off with jit_compile=False."


DIAGNOSES = (recompilation,)
