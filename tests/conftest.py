import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# No deadline, since a kernel's first call compiles it.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_folder():
    """The public data sets, which the manual says where to get."""
    folder = os.environ.get("HDPHMT_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set HDPHMT_DATA to the folder of public data sets")
    return Path(folder)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
