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
