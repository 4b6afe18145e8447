"""Round ticks, times of day, and names cut where it matters least."""

import pytest

from tfscope.report.text import duration, scoped
from tfscope.tui.axes import period, ruler, scale
from tfscope.tui.paint import kernel

SECOND = 10**9
# 2026-03-02 14:05:07 UTC
START = 1772460307 * SECOND


def test_a_scale_has_round_values_and_little_room_above_the_data():
    top, labels = scale(0.0475, 20, duration)
    assert top == pytest.approx(0.05)
    assert labels[::4] == ["50 ms", "40 ms", "30 ms", "20 ms", "10 ms"] and sum(map(bool, labels)) == 5


@pytest.mark.parametrize("rows", [1, 2, 3, 7, 24, 60])
def test_a_scale_holds_the_data_at_any_height(rows):
    for least in (1e-5, 0.0107, 0.21, 3.0, 5.1e9):
        top, labels = scale(least, rows, str)
        assert 0.999 * least <= top <= 2.5 * least and len(labels) == rows and any(labels)


def test_a_ruler_puts_round_times_of_day_at_their_columns(utc):
    assert ruler(START, START + 60 * SECOND, 60) == " " * 8 + "▏14:05:15      ▏14:05:30      ▏14:05:45"
    assert ruler(START, START + 20 * 3600 * SECOND, 60).split() == ["▏18:00", "▏Mar", "03", "▏06:00"]
    assert period(START, START + 60 * SECOND) == "14:05:07 to 14:06:07"


def test_without_a_clock_or_within_a_step_a_ruler_gives_the_time_elapsed():
    assert ruler(0, 8 * SECOND, 48) == "▏0          ▏2 s        ▏4 s        ▏6 s"
    assert ruler(START + 1_050_000, START + 1_450_000, 48, START).split()[:4] == ["▏1.1", "ms", "▏1.2", "ms"]


def test_an_ops_name_keeps_its_layer_and_that_it_is_a_gradient():
    name = "gradient_tape/functional_1/block_3/dense_2/MatMul:_MklMatMul"
    assert scoped(name, 70) == name
    assert scoped(name, 50) == "gradient_tape/functional_1/block_3/dense_2/MatMul"
    assert scoped(name, 24) == "grad…/dense_2/MatMul"
    assert scoped("gradient_tape/model/conv1/Conv2D/Conv2DBackpropFilter", 24) == "grad…/conv1/Conv2DBackp…"


def test_a_kernels_name_loses_its_template_arguments_first():
    assert kernel("void cudnn::wgrad_alg0_engine<float, 128, 6>(int, int)", 30) == "cudnn::wgrad_alg0_engine"
    assert kernel("volta_scudnn_128x64_relu_interior_nn_v1", 20) == "volta_scud…ior_nn_v1"
