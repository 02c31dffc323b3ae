"""What was written against a release keeps working, and what the release stored still opens."""

import pytest
from harness.release import Release

COMMIT = "3ec85de2b85d3c65ff541cd16db54d4c4c066747"  # 0.1.0


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return Release(COMMIT, tmp_path_factory.mktemp("release"))
