"""Each GPU diagnosis on a job that has the fault, and on a twin that does not."""

import numpy as np
import pytest

from tests import xplanes
from tfscope.analyzers.advice.offers import offers_for
from tfscope.analyzers.diagnoses import gpu
from tfscope.analyzers.facts import Job
from tfscope.analyzers.ledger.rank import RankAnalysis
from tfscope.analyzers.workload.making import workload_of
from tfscope.collectors.xplane import read_xplane
from tfscope.recording import Rank
from tfscope.recording.notes import Gpu, Runtime
from tfscope.recording.tables import Counters
from tfscope.report.options import Options


def diagnose(path, *notes, readings=None):
    """`readings` maps (counter, GPU) to values, which are spread evenly over the trace."""
    trace = read_xplane(path)
    counters = [
        Counters.of(
            time_ns=np.linspace(trace.start_ns, trace.end_ns, len(values)), name=name, device=index, value=values
        )
        for (name, index), values in (readings or {}).items()
    ]
    rank = Rank(traces=[trace], counters=Counters.concat(counters))
    rank.add(*notes)
    job = Job.recorded(workload_of(RankAnalysis(rank, Options())))
    symptoms = [symptom for diagnosis in gpu.DIAGNOSES for symptom in diagnosis(job)]
    return {offer.finding.id: offer.finding for symptom in symptoms for offer in offers_for(symptom)}


@pytest.fixture
def healthy(tmp_path):
    return xplanes.gpu_job(steps=20).save(tmp_path / "healthy.xplane.pb")


@pytest.mark.parametrize(
    ("name", "problems", "notes"),
    [
        ("pfe-rtx5000-bs32", {"gpu-launch"}, {"gpu-tensor-cores"}),
        ("emptygpu-noerror", {"gpu-fallback"}, set()),
        ("resnet-colab-v100", set(), {"gpu-copies", "gpu-tensor-cores"}),
        ("nocupti-food101", set(), set()),
        ("tfprofiler-multigpu-v100", set(), set()),
        ("cpu-nixos-2024", set(), set()),
    ],
)
def test_real_traces_get_the_findings_that_they_deserve(shared, name, problems, notes):
    found = diagnose(shared / "public" / "xplane" / name / "host.xplane.pb")
    assert {id: finding.severity for id, finding in found.items()} == (
        dict.fromkeys(problems, "problem") | dict.fromkeys(notes, "info")
    )


def test_a_gpu_kept_busy_raises_no_problem(healthy):
    assert all(finding.severity == "info" for finding in diagnose(healthy, Gpu(0)).values())


def test_kernels_shorter_than_their_launches_are_launch_overhead(tmp_path):
    finding = diagnose(xplanes.gpu_job(kernels=100, kernel_us=4).save(tmp_path / "a.pb"))["gpu-launch"]
    assert (finding.severity, finding.share) == ("problem", pytest.approx(0.8, abs=0.01))
    assert "jit_compile" in finding.fix


@pytest.mark.parametrize(("used", "found"), [(1, True), (4, False)])
def test_visible_gpus_that_run_nothing_are_named(tmp_path, used, found):
    findings = diagnose(xplanes.gpu_job(gpus=4, used=used).save(tmp_path / "a.pb"))
    assert ("gpu-unused" in findings and "GPU:1, GPU:2, GPU:3" in findings["gpu-unused"].evidence) == found


@pytest.mark.parametrize(("utilisation", "found"), [(0.0, True), (0.8, False)])
def test_a_gpu_that_another_rank_keeps_busy_is_not_unused(tmp_path, utilisation, found):
    path = xplanes.gpu_job(gpus=2, used=1).save(tmp_path / "a.pb")
    readings = {("gpu.utilisation", 0): [0.9] * 10, ("gpu.utilisation", 1): [utilisation] * 10}
    assert ("gpu-unused" in diagnose(path, Gpu(0), Gpu(1), readings=readings)) == found


@pytest.mark.parametrize(
    ("notes", "found"), [((Gpu(0, "Tesla T4"), Runtime(gpus=0)), True), ((Runtime(gpus=0),), False)]
)
def test_a_gpu_that_tensorflow_could_not_open_is_a_fallback(notes, found):
    assert ("gpu-fallback" in diagnose(xplanes.SAMPLES / "keras_mlp.xplane.pb", *notes)) == found


@pytest.mark.parametrize("overlapped", [False, True])
def test_a_cpu_op_costs_only_while_the_gpu_waits_for_it(tmp_path, overlapped):
    job = xplanes.Job(gpus=1)
    for start in range(0, 5000, 1000):
        job.op(job.call(start, 1000), "embed/Unique:Unique", start, 600, thread="tf_Compute/2")
        job.kernel("a/MatMul:MatMul", *((start + 1, start, 1000) if overlapped else (start + 599, start + 600, 400)))
    found = [
        (f.where.op, round(f.share, 2)) for id, f in diagnose(job.save(tmp_path / "a.pb")).items() if "on-cpu" in id
    ]
    assert found == ([] if overlapped else [("embed/Unique:Unique", 0.6)])


@pytest.mark.parametrize(
    ("reason", "expected"),
    [(0x20, [("gpu-thermal", "problem")]), (0x04, [("gpu-power", "info")]), (0x01, []), (0x02, [])],
)
def test_a_clock_held_down_by_heat_or_power_is_throttling(healthy, reason, expected):
    readings = {
        ("gpu.throttle_reasons", 0): [0] * 20 + [reason] * 80,
        ("gpu.sm_clock_mhz", 0): [1500] * 20 + [750] * 80,
        ("gpu.utilisation", 0): [1.0] * 100,
        ("gpu.temperature_c", 0): [70] * 20 + [91] * 80,
    }
    found = [f for f in diagnose(healthy, readings=readings).values() if f.id in ("gpu-thermal", "gpu-power")]
    assert [(finding.id, finding.severity) for finding in found] == expected
    assert all(
        finding.share == pytest.approx(0.4, abs=0.02) and "750 MHz from 1500" in finding.evidence for finding in found
    )
