"""Where the model's own time goes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tfscope.analyzers.diagnoses.grouping import costliest, largest, total
from tfscope.analyzers.facts import Job
from tfscope.analyzers.symptoms.model import CostliestOps, ModelWork, op_type
from tfscope.analyzers.symptoms.wording import at
from tfscope.analyzers.timeline import Blame, Seconds, added
from tfscope.analyzers.workload import Workload
from tfscope.analyzers.workload.fits import apart
from tfscope.analyzers.workload.roofline import arithmetic_of, peaks_of, rated
from tfscope.report.findings import Where

# From this share of the run, the model's ops are what there is to talk about.
COMPUTE_BOUND_SHARE = 0.5
# Below this share, nothing in the model is worth changing.
LOOK_INSIDE_SHARE = 0.15
# The costliest layer is named from this share of compute.
LAYER_SHARE = 0.1
# From this share of a device's peak FLOP/s, the same arithmetic cannot run much faster.
NEAR_PEAK = 0.7
_XLA_KINDS = {"fusion": "XLA's fused", "custom-call": "Library (custom-call)"}


def inside_step(job: Job) -> Iterator[ModelWork]:
    work = job.work
    seconds = job.seconds_in("compute")
    if not seconds:
        return
    model = ModelWork(
        job=job,
        category="compute",
        seconds=seconds,
        where=work.where(work.training_site) if work.training_site else Where(),
        phase=job.phase_of(seconds),
        evidence="",
    )
    # A loop runs so many small ops that most of its cost is their dispatch.
    unrolled = {each.frames for each in work.unrolled if each.through != "rnn"}
    in_loops = model.with_dispatch(lambda op: op.frames in unrolled or op.loop is not None or op.through == "rnn")
    if max(total(seconds), total(in_loops)) < LOOK_INSIDE_SHARE * work.wall_s:
        return
    if total(seconds) >= COMPUTE_BOUND_SHARE * work.wall_s:
        model = replace(model, costliest=_costliest_ops(model))
    yield model


def _costliest_ops(model: ModelWork) -> CostliestOps | None:
    """None of this is known to be waste, so it is `info`."""
    named = {blame: seconds for blame, seconds in model.seconds.items() if blame.where.op}
    if not named:
        return None
    traced = _traced_seconds(model.work, named) or named
    kind, of_kind = largest(traced, lambda where: op_type(Blame("compute", where)))
    seconds = {blame: value for blame, value in named.items() if op_type(blame) == kind}
    op = costliest(of_kind).op
    share = total(of_kind) / total(traced)
    kinds = _XLA_KINDS.get(kind, kind)
    evidence = f"{kinds} ops take {share:.0%} of the time of the model's traced ops; the costliest is {Where(op=op)}."
    made = model.origin(op).where
    return CostliestOps(
        job=model.job,
        category="compute",
        seconds=seconds,
        where=Where(made.file, made.line, made.function, op=op),
        phase=model.phase,
        evidence=evidence + _limit_of(model.work, op) + _costliest_layer(model, traced),
        explanation=_outlook(model.work),
        severity="info",
    )


def _traced_seconds(work: Workload, named: Seconds) -> Seconds:
    """Return the ops' times as their table has them. In the ledger, ops that run side by side share the time."""
    names = {blame.where.op for blame in named}
    ops = ((f"{op.name}:{op.type}", op.self_s) for op in work.ops if op.category == "compute" and op.self_s)
    return added([{}, *({Blame("compute", Where(op=name)): seconds} for name, seconds in ops if name in names)])


def _outlook(work: Workload) -> str:
    """Finding no cause does not show that there is none, so say only what the rate of arithmetic rules out."""
    use = arithmetic_of(work)
    if use and use.share_of_peak is not None and use.share_of_peak >= NEAR_PEAK:
        found = (
            "No waste was found. The ops run near the device's peak, so a large gain would need less arithmetic, "
            "a lower precision or a faster device."
        )
    else:
        found = "No cause was found in these ops, which does not show that they cannot be made faster."
    if work.probed and work.process.rank is None:
        return f"{found} `tfscope tune` can measure XLA, and a lower precision with --allow-precision."
    return found


def _limit_of(work: Workload, name: str | None) -> str:
    """A CPU runs ops side by side, so there one op's rate says little."""
    op = next((each for each in work.ops if f"{each.name}:{each.type}" == name), None)
    if op is None or op.device.startswith("CPU"):
        return ""
    op = rated(op, peaks_of(work).get(op.device))
    if not op.bound or op.share_of_peak is None:
        return ""
    peak = "memory bandwidth" if op.bound == "memory" else "FLOP/s"
    return f" That op reaches {min(op.share_of_peak, 1):.0%} of the device's peak {peak}."


def _costliest_layer(model: ModelWork, traced: Seconds) -> str:
    model = replace(model, seconds=traced)
    in_layers = model.of_ops(lambda origin: origin.layer)
    if not in_layers:
        return ""
    layer = model.commonest(in_layers, lambda origin: origin.layer)
    if layer is None:
        return ""
    made = at(Where(layer.file, layer.line))
    if layer.file and len(apart(model.work)) > 1:  # a line makes a layer for each model
        line = layer.kind, layer.file, layer.line
        alike = model.of_ops(lambda each: each.layer and (each.layer.kind, each.layer.file, each.layer.line) == line)
        share = total(alike) / total(traced)
        words = f" The models' {layer.kind} layers{made} take {share:.0%} of the traced time."
        return words if share >= LAYER_SHARE else ""
    share = total(model.of_ops(lambda origin: origin.layer == layer)) / total(traced)
    if share < LAYER_SHARE:
        return ""
    return f" The costliest layer is {layer.name} ({layer.kind}{made}), with {share:.0%} of the traced time."


DIAGNOSES = (inside_step,)
