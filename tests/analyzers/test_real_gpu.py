"""Recordings from a real GPU. The expected step times are those that Keras printed."""

from pathlib import Path

from pytest import approx

import tfscope

RECORDINGS = Path(__file__).parents[1] / "gpu_recordings"


def problems(report):
    return [finding for finding in report.findings if finding.severity == "problem"]


def test_a_convolutional_net_keeps_the_gpu_busy():
    report = tfscope.analyze(RECORDINGS / "healthy")
    assert (report.steps.count, len(report.epochs), report.steps.median_ms) == (160, 8, approx(74, rel=0.03))
    assert (report.verdict.category, problems(report)) == ("compute", [])
    [gpu] = [device for device in report.devices if device.kind == "gpu"]
    assert gpu.busy_share == approx(report.verdict.share, abs=0.03)
    # Five layers of 256 to 256 channels, forward and twice backward, on 256 images of 64 by 64.
    assert report.arithmetic.flops_per_step == approx(5 * 3 * 2 * 9 * 256**2 * 256 * 64**2, rel=0.05)


def test_a_gpu_that_waits_for_numpy_is_put_down_to_the_datasets_line():
    report = tfscope.analyze(RECORDINGS / "starved")
    assert (report.steps.count, len(report.epochs), report.steps.median_ms) == (360, 12, approx(50, rel=0.03))
    assert (report.verdict.category, problems(report)[0].where.function) == ("input", "__getitem__")
    [gpu] = [device for device in report.devices if device.kind == "gpu"]
    assert gpu.busy_share < 0.05


def test_steps_that_were_only_queued_when_an_attach_ended_do_not_count_as_fast():
    """The job's own clock gave 1.49 s for each epoch of 20 steps, which have 256 examples each."""
    report = tfscope.analyze(RECORDINGS / "attached")
    assert (report.steps.min_ms, report.steps.mean_ms) == approx((74.7, 74.7), rel=0.02)
    assert report.throughput.examples_per_s == approx(20 * 256 / 1.49, rel=0.02)
    assert report.progress.steps_per_s == approx(20 / 1.49, rel=0.02)
    assert (report.progress.epoch, report.progress.eta_s) == (13, approx(8 * 1.49, rel=0.1))
    assert report.fluctuation.kind == "none"


def test_a_power_limit_that_hardly_slows_the_clock_is_not_mentioned():
    findings = tfscope.analyze(RECORDINGS / "attached").findings
    assert not any("power" in finding.evidence for finding in findings)


def test_on_pytorch_nvml_gives_the_busy_share_and_the_bound_allows_what_mixed_precision_gained():
    report = tfscope.analyze(RECORDINGS / "on_pytorch")
    [gpu] = report.devices
    assert (report.steps.median_ms, gpu.busy_share) == (approx(89, rel=0.02), approx(0.94, abs=0.02))
    assert report.what_if["infinite_device"] > 1.774 / 1.033
    assert not any("counts as compute" in warning for warning in report.warnings)


def test_convolutions_in_tf32_are_told_of_mixed_precision_with_a_bound_that_allows_its_measured_gain():
    """With `mixed_float16`, this job ran 2.47 times as fast on the same card."""
    report = tfscope.analyze(RECORDINGS / "healthy")
    first = report.findings[0]
    assert (first.remedy.id, first.severity) == ("mixed-precision", "info") and "TF32" in first.evidence
    assert first.saving_s.high >= report.wall_s * (1 - 1 / 2.47)
