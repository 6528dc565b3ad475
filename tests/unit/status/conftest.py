import pytest

from ansible_collections.gpugate.host.plugins.module_utils._agent import main
from support.status import FolderHost


@pytest.fixture
def host(tmp_path, monkeypatch):
    return FolderHost(tmp_path, monkeypatch)


@pytest.fixture
def gpugate(capfd):
    def run(*arguments):
        assert main(["gpugate", *arguments]) == 0
        return capfd.readouterr().out

    return run
