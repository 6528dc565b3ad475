import os
import shutil
from dataclasses import replace

from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._declare.stored import read_host_config
from ansible_collections.gpugate.host.plugins.module_utils._report.listing import listing
from ansible_collections.gpugate.host.plugins.module_utils._repos.storage import retired


def test_retired_repos_are_listed_at_once_and_measured_by_the_warden_alone(host, tmp_path, monkeypatch):
    config = replace(read_host_config(paths.HOST_CONFIG), data_root=str(tmp_path / "data"))
    paths.HOST_CONFIG.write_text(config.to_text())
    monkeypatch.setattr(retired, "read_host_config", lambda: config)
    for name, marker in {"alpha": '{"format": 1}', "old": '{"format": 1}', "foreign": "mine"}.items():
        config.workspace(name).mkdir(parents=True)
        (config.folder(name) / "gpugate.json").write_text(marker)
    weights = config.workspace("old") / "weights"
    weights.write_bytes(os.urandom(2_000_000))

    def rows():
        return [line.split(None, 2) for line in listing(host.status()).splitlines() if config.data_root in line]

    assert rows() == [["old", str(config.folder("old")), "not measured yet"]]
    warden = retired.Measurer(spawn=lambda work: work())
    warden.take_turn(None)
    assert rows() == [["old", str(config.folder("old")), "2 MB"]]
    weights.unlink()
    warden.take_turn(None)
    assert rows()[0][2] == "2 MB"
    shutil.rmtree(config.folder("old"))
    assert rows() == []
