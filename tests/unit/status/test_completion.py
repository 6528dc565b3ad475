"""`gpugate --version`, and the completion in real shells."""

import os
import pty
import select
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from ansible_collections.gpugate.host.plugins.module_utils._agent import main
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._repos import command

# What is typed, and the line after Tab.
COMPLETED = {
    "us": "usage",
    "--v": "--version",
    "list --d": "list --detect",
    "usage --by a": "usage --by account",
    "usage --by=c": "usage --by=card",
    "usage --since 7d -o c": "usage --since 7d -o csv",
    "usage --since a": "usage --since a",
    "top -o c": "top -o c",
    "env al": "env alpha",
    "why train --repo b": "why train --repo beta",
    "fr": "free",
    "free -o j": "free -o json",
    "pick --q": "pick --queue",
    "pick --repo al": "pick --repo alpha",
    "imp": "import",
    "import --repo a": "import --repo alpha",
    "completion z": "completion zsh",
}


def test_the_version_is_the_collections(capfd):
    with pytest.raises(SystemExit, match="0"):
        main(["gpugate", "--version"])
    galaxy = yaml.safe_load((Path(__file__).parents[3] / "galaxy.yml").read_text())
    assert capfd.readouterr().out == f"gpugate {galaxy['version']}\n"


def test_a_host_that_is_not_set_up_has_completion_too(host, gpugate):
    paths.HOST_CONFIG.unlink()
    assert "--detect" in gpugate("completion", "bash")


@pytest.mark.parametrize(
    ("shell", "loader", "start"),
    [
        ("bash --norc", command._BASH, ". ./_gpugate"),
        ("zsh -f", command._ZSH, "fpath=($PWD $fpath); autoload compinit; compinit -uD"),
    ],
    ids=["bash", "zsh"],
)
def test_tab(host, gpugate, tmp_path, shell, loader, start):
    name = shell.split()[0]
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    (tmp_path / "script").write_text(gpugate("completion", name))
    (tmp_path / "_gpugate").write_text(loader.replace(f"{paths.COMMAND} completion {name}", "cat script"))
    keys = [start, 'gpugate() { echo "$*" >> lines; }', *(f"gpugate {typed}\t" for typed in COMPLETED), "exit"]
    ours, theirs = pty.openpty()
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TERM": "xterm"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = subprocess.Popen(shlex.split(shell), cwd=tmp_path, env=environment, start_new_session=True, **streams)
    os.close(theirs)
    with open(ours, "r+b", buffering=0) as terminal:
        try:
            for line in keys:
                await_prompt(terminal)
                terminal.write(f"{line}\n".encode())
            process.wait(60)
        finally:
            process.kill()
    assert (tmp_path / "lines").read_text().splitlines() == list(COMPLETED.values())


def await_prompt(terminal):
    """Both shells turn bracketed paste on when they are ready for a line."""
    shown = b""
    while b"\x1b[?2004h" not in shown:
        assert select.select([terminal], [], [], 60)[0], shown
        shown += terminal.read(4096)
