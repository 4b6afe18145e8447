import pytest

from tests.tune.stubbed import Tuner


@pytest.fixture
def tuner(tmp_path, monkeypatch):
    return Tuner(tmp_path.resolve(), monkeypatch)
