"""The notes on what a report had to leave unknown."""

from dataclasses import replace

import pytest

from tests.rules.written_examples import COMPUTE, on_gpu
from tests.written import blame, workload
from tfscope.analyzers.job.caveats import caveats
from tfscope.report.machine import Device, Op


def said(work, words):
    return any(words in each for each in caveats(work))


@pytest.mark.parametrize(("busy_share", "is_said"), [(0.35, True), (0.1, False)])
def test_a_wait_for_input_does_not_hide_that_the_model_ran_on_the_cpu(busy_share, is_said):
    devices = [Device("CPU:0", "cpu", 10 * busy_share, busy_share), Device("GPU:0", "gpu", None, None)]
    work = workload({COMPUTE: 4, blame("input"): 6}, devices=devices)
    assert said(work, "the model's ops on the CPU") == is_said


@pytest.mark.parametrize(("unknown_s", "is_said"), [(8, True), (0, False)])
def test_a_launch_that_is_most_of_the_unexplained_time_is_named(unknown_s, is_said):
    launch = Op("net/conv", "Conv2D", "CPU:0", 1, 8.0, category="framework")
    work = replace(on_gpu({COMPUTE: 2, blame("unattributed"): unknown_s}), ops=[launch])
    assert said(work, "Launching net/conv:Conv2D took 8.0 s") == is_said
