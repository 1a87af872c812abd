import pytest

from release.interface import prepare


@pytest.fixture(scope="module")
def archived(tmp_path_factory):
    """The release's working folder."""
    return prepare(tmp_path_factory.mktemp("archived"))
