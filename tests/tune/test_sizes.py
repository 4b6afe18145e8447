"""The size of a pass, as a copy measures it."""

import pytest

from tests.sandboxes import any_sandbox
from tests.tune.copies import CheckedJob

pytestmark = [any_sandbox, pytest.mark.slow]

WINDOWS = """
import keras
import numpy as np

rows = np.zeros((1009, 3), "float32")
data = keras.utils.timeseries_dataset_from_array(rows, rows[:, 0], sequence_length=10, batch_size=50)
model = keras.Sequential([keras.Input((10, 3)), keras.layers.Flatten(), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(data, epochs=99, verbose=0)
"""


def test_kerass_windows_over_a_time_series_have_a_size(tmp_path):
    (tmp_path / "windows.py").write_text(WINDOWS)
    [pipeline] = CheckedJob(tmp_path, tmp_path / "windows.py", to_the_end=False).check.survey.pipelines
    assert next(stage for stage in pipeline if stage.file).pass_bytes == 1000 * (10 * 3 + 1) * 4
