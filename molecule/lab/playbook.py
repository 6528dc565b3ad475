"""Running real playbooks against lab hosts."""

from __future__ import annotations

import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from lab import caches, warm
from lab.host import Host
from lab.process import PROJECT, LabError, Result, execute

BIN = Path(sys.executable).parent


@dataclass(frozen=True)
class Run(Result):
    def count(self, what: str, host: str = r"\S+") -> int:
        """Return a figure from the recap, such as `changed` or `failed`, summed over the hosts."""
        figures = re.findall(rf"^{host} +: .*\b{what}=(\d+)", self.stdout, re.MULTILINE)
        if not figures:
            raise LabError(f"no recap in:\n{self.output}")
        return sum(map(int, figures))

    @property
    def changed(self) -> int:
        return self.count("changed")

    @property
    def module_calls(self) -> int:
        """Return how many modules ran on hosts. The run needs -vvv."""
        return self.stdout.count("Using module file ")

    def says(self, words: str) -> bool:
        """Look for words in the output, wherever Ansible folded its lines."""
        return " ".join(words.split()) in " ".join(self.output.split())


def inventory(hosts: Mapping[Host, Mapping[str, object]]) -> str:
    members = {host.name: {**host.connection(), **variables} for host, variables in hosts.items()}
    return yaml.safe_dump({"gpu_hosts": {"hosts": members}})


def play(
    hosts: Mapping[Host, Mapping[str, object]],
    playbook: str | Sequence[Mapping[str, object]] = "site.yml",
    *arguments: str,
    check: bool = True,
    cwd: Path = PROJECT,
    env: Mapping[str, str] | None = None,
) -> Run:
    """Run a playbook, or a list of tasks, on hosts with the given host vars.

    With the caches on, a run that needs no folder or environment of its own starts warm.
    """
    with tempfile.TemporaryDirectory() as folder:
        hosts_file = Path(folder, "hosts.yml")
        hosts_file.write_text(inventory(hosts))
        if not isinstance(playbook, str):
            tasks = [{"hosts": "gpu_hosts", "gather_facts": False, "tasks": list(playbook)}]
            playbook = f"{folder}/tasks.yml"
            Path(playbook).write_text(yaml.safe_dump(tasks))
        command = ["-i", str(hosts_file), playbook, *arguments]
        if caches.are_on() and cwd == PROJECT and env is None:
            result = warm.ansible_playbook(command)
        else:
            own = {"ANSIBLE_NOCOLOR": "1", **(env or {})}
            result = execute([str(BIN / "ansible-playbook"), *command], check=False, timeout=900, cwd=cwd, env=own)
    if check and result.code:
        raise LabError(f"{playbook} failed ({result.code}):\n{result.output}")
    return Run(result.code, result.stdout, result.stderr)


def converge(host: Host, variables: Mapping[str, object], *arguments: str, check: bool = True) -> Run:
    return play({host: variables}, "site.yml", *arguments, check=check)
