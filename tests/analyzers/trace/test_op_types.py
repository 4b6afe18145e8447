import pytest

from tfscope.analyzers.trace.op_types import pass_of


@pytest.mark.parametrize(
    ("op", "part"),
    [
        ("decoder/conv2d_transpose/conv_transpose:Conv2DBackpropInput", "forward"),
        ("gradient_tape/decoder/conv2d_transpose/Conv2DBackpropFilter:Conv2DBackpropFilter", "backward"),
        ("gradient_tape/model/conv2d/Conv2DBackpropInput:Conv2DBackpropInput", "backward"),
        ("Conv2DBackpropInput:Conv2DBackpropInput", "backward"),
    ],
)
def test_a_transposed_convolution_runs_a_gradients_kernel_in_the_forward_pass(op, part):
    assert pass_of(op) == part
