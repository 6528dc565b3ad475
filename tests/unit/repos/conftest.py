import pytest

from support.folder_machine import FolderMachine


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return FolderMachine(tmp_path, monkeypatch)
