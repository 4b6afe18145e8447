import pytest

from tfscope.analyzers.trace import summarise
from tfscope.collectors.xplane import read_xplane


@pytest.fixture
def summary_of(tmp_path):
    """Summarise a made-up job, by way of its file."""
    return lambda job: summarise(read_xplane(job.save(tmp_path / "job.xplane.pb")))
