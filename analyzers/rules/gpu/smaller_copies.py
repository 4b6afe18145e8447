"""No kernel runs while data is copied. Send less, or send it ahead of time.

Images are a quarter of the size as uint8, and can be cast on the GPU. `tune` tries `prefetch_to_device`, and leaves it
as your call, since it has to stay the dataset's last stage.
"""

from __future__ import annotations

from tfscope.analyzers.facts.pipelines import returned_stages
from tfscope.analyzers.facts.stages import may_run_ahead
from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule
from tfscope.analyzers.rules.edits import AppendCall
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.gpu import ExposedCopies
from tfscope.recording.verdicts import worst

_TO_DEVICE = 'apply(tf.data.experimental.prefetch_to_device("/GPU:0"))'


def _can_send_ahead(copies: ExposedCopies) -> bool:
    has_gpu = any(device.kind == "gpu" for device in copies.work.devices)
    return has_gpu and copies.where.op == "MemcpyH2D" and copies.fit.backend == "tensorflow" and not copies.fit.strategy


def advise(copies: ExposedCopies) -> Advice:
    has_gpu = any(device.kind == "gpu" for device in copies.work.devices)
    if copies.where.op == "MemcpyOther" or not has_gpu:
        fix = "Keep arrays in the memory where they are used: look for offloading to the host, and for resharding."
    elif copies.where.op != "MemcpyH2D":
        fix = "Reduce results on the GPU before fetching them, and fetch them less often."
    elif _can_send_ahead(copies):
        fix = f"Send smaller types (cast from uint8 on the GPU), or end the pipeline with .{_TO_DEVICE}."
    else:
        fix = "Send smaller types (cast from uint8 on the GPU)."
    return Advice(fix=fix, effect=AtStake(copies.cost_s))


def edit(copies: ExposedCopies) -> Change | None:
    """Change the first pipeline that was read, which is most often training's."""
    job = copies.job
    pipeline = next(iter(job.survey.pipelines), ())
    if not (_can_send_ahead(copies) and (calls := returned_stages(pipeline))):
        return None
    end, _ = calls[0]
    return Change(
        name="prefetch_to_device",
        place=end,
        edits=(AppendCall(end, _TO_DEVICE),),
        verdict=worst([may_run_ahead(job, stage) for stage in pipeline]),
        side_effect="a dataset that is prefetched to the GPU can take no further stage",
    )


RULE = Rule(
    id="smaller-copies",
    title="Copies between host and device",
    why=__doc__,
    symptoms=(ExposedCopies,),
    priority=Priority.GENERAL,
    results="identical",
    advise=advise,
    edit=edit,
    example=Example(
        needs="a GPU",
        setup="rows = tf.data.Dataset.from_tensor_slices((x, y))",
        before="""
            data = rows.batch(64)
            model.fit(data, verbose=2)
        """,
        after="""
            data = rows.batch(64).apply(tf.data.experimental.prefetch_to_device("/GPU:0"))
            model.fit(data, verbose=2)
        """,
    ),
)
