import pytest

from support.status import FolderHost


@pytest.fixture
def host(tmp_path, monkeypatch):
    return FolderHost(tmp_path, monkeypatch)
