"""Reading the manual's examples, and following its first-host guide as a reader would."""

import re
import shlex
import sysconfig
import textwrap
from pathlib import Path
from typing import NamedTuple

import yaml

from lab.playbook import BIN
from lab.process import PROJECT, eventually, execute

PAGES = sorted(
    path
    for pattern in ("*.md", "docs/**/*.md", "roles/*/README.md", "starter/README.md")
    for path in PROJECT.glob(pattern)
)
FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.M | re.S)
_COMMAND = re.compile(r"^(\w*)\$ (.*)\n((?:(?!\w*\$ ).*\n)*)", re.M)
# What differs from run to run: times, and containers' ids.
_VARYING = re.compile(r"\d{4}-\d\d-\d\dT[\d:]+Z|\b[0-9a-f]{12,64}\b")


class Block(NamedTuple):
    language: str
    text: str


def blocks(page):
    return [Block(language, textwrap.dedent(text)) for _, language, text in FENCED.findall(page.read_text())]


def shows(printed, output):
    """Tell whether the output has the lines that the manual prints, in order. `...` stands for any text."""

    def plain(text):
        return " ".join(_VARYING.sub("*", text).split())

    pieces = (re.escape(plain(piece)) for line in printed.splitlines() for piece in line.split("..."))
    return re.search(".*".join(pieces), plain(output)) is not None


class Reader:
    """Somebody with a shell on a controller, whose home has a clone of gpugate, and with logins on a lab host."""

    def __init__(self, home, host, environment):
        self.home, self.host = home, host
        # pip finds the packages of this test's own environment, and so needs no index.
        path = f"{sysconfig.get_path('purelib')}:{PROJECT / 'molecule'}"
        packages = {"PIP_NO_INDEX": "1", "PYTHONPATH": path, "ANSIBLE_NOCOLOR": "1"}
        # A socket's path has at most 108 bytes, and one in this home may have more.
        sockets = {"ANSIBLE_SSH_CONTROL_PATH_DIR": str(Path.home() / ".ansible/cp")}
        self._environment = {**environment, **packages, **sockets, "HOME": str(home)}
        (home / ".shell").write_text(f"PATH={BIN}:$PATH")
        # It stands for the reader's ~/.ssh/config.
        (home / "gpugate/starter/inventory/group_vars/all.yml").write_text(yaml.safe_dump(host.connection()))

    def follow(self, page):
        for language, text in blocks(page):
            if language == "yaml":
                folder = self.type("pwd").stdout.strip()
                Path(folder, text.splitlines()[0].removeprefix("# ")).write_text(text)
            else:
                assert language == "console"
                for account, command, printed in _COMMAND.findall(text):
                    self._expect(account, command, printed)

    def type(self, command, account=""):
        if account:
            return self.host.run(f"runuser -l {account} -c {shlex.quote(command)}", check=False)
        script = f'set -e; . ~/.shell; {command}; printf "cd %q; PATH=%q" "$PWD" "$PATH" > ~/.shell'
        return execute(["bash", "-c", script], cwd=self.home, env=self._environment, check=False, timeout=900)

    def _expect(self, account, command, printed):
        if command.startswith("docker run"):
            # The lab reaches no registry.
            self.type("docker image inspect busybox || docker import /opt/lab/busybox.tar busybox", account)
        result = self.type(command, account)
        assert bool(result.code) == ("Error response" in printed), f"{command}\n{result.output}"
        if command.startswith("gpugate ") and not shows(printed, result.output):
            # The host's records follow an event by a moment.
            eventually(lambda: shows(printed, self.type(command, account).output), f"{printed}, after {result.output}")
        else:
            assert shows(printed, result.output), f"{command}\n{result.output}"
