import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base import commands
from ansible_collections.gpugate.host.plugins.module_utils._cards.machine import read_machine
from lab.rootfs.usr.local.lib.lab.simulator import layout


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Hide the real machine's programs. `program(name, script)` adds one."""
    folder = tmp_path / "bin"
    folder.mkdir()
    (folder / "env").symlink_to(commands.find_program("env"))
    monkeypatch.setattr(commands, "_search_path", lambda: str(folder))

    def add(name, script):
        (folder / name).write_text(f"#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n")
        (folder / name).chmod(0o755)

    return add


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def put(root):
    def write(path, text=""):
        file = root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    return write


@pytest.fixture
def build(root, put, program):
    """Lay a simulated machine out under `root`, with plain files for its nodes, and look at it."""

    def lay_out(simulated):
        for path, entry in layout.layout(simulated).items():
            if not isinstance(entry, layout.Link):
                put(path, getattr(entry, "text", ""))
        if simulated.wsl:
            put("/proc/sys/kernel/osrelease", "6.6.87.2-microsoft-standard-WSL2\n")
        return read_machine(root)

    return lay_out
