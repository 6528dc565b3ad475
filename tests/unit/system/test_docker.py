import json
import signal

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base import commands, paths
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._system.engine import programs
from ansible_collections.gpugate.host.plugins.module_utils._system.engine.files import read_container


def test_dockerd_is_asked_once_and_its_last_answer_stands_when_it_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "RUN_DIR", tmp_path)
    monkeypatch.setattr(commands, "_search_path", lambda: str(tmp_path))

    def install(script):
        (tmp_path / "dockerd").write_text(f"#!/bin/sh\necho asked >> {tmp_path}/calls\n{script}\n")
        (tmp_path / "dockerd").chmod(0o755)

    install("echo Docker version 26.1.5, build 1")
    for _pass in range(3):
        programs.remember_engine_version()
        assert programs.installed_engine_version() == (26, 1, 5)
    assert (tmp_path / "calls").read_text() == "asked\n"

    install("exit 2")
    programs.remember_engine_version()
    assert programs.installed_engine_version() == (26, 1, 5)
    with pytest.raises(GpugateError, match="failed"):
        programs.ask_engine_version()

    install("echo Docker version 28.5.2, build 22")
    assert programs.installed_engine_version() == (28, 5, 2)


@pytest.mark.parametrize(
    ("spelling", "number"),
    [
        ("", 15),
        ("3", 3),
        ("quit", 3),
        ("SIGUSR1", 10),
        ("SIGRTMIN+3", signal.SIGRTMIN + 3),
        ("nonsense", 15),
        ("99", 15),
    ],
)
def test_a_containers_own_stop_signal_is_read(tmp_path, spelling, number):
    (tmp_path / "containers/1").mkdir(parents=True)
    (tmp_path / "containers/1/config.v2.json").write_text(json.dumps({"Config": {"StopSignal": spelling}}))
    assert read_container(tmp_path, "1").stop_signal == number
