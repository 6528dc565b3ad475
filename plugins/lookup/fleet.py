# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: fleet
short_description: Internal. List the inventory's other hosts, with their repos' members
version_added: 2.0.0
description:
  - This lookup serves the collection's own roles, and may change in any release.
  - It reads the inventory and contacts no host, so C(--limit) changes nothing.
  - The hosts are those of the group C(gpu_hosts). With no such group, they are those that have C(gpugate_repos).
  - A mistake in another host's variables fails nothing here. That host's repos are then unknown.
author:
  - gpugate contributors (!UNKNOWN)
"""

EXAMPLES = r"""
- name: Set up the repos
  gpugate.host.repos:
    variables: "{{ lookup('gpugate.host.variables', 'gate') }}"
    fleet: "{{ lookup('gpugate.host.fleet') }}"
"""

RETURN = r"""
_raw:
  description: This host's name as C(here), and the C(name), C(address) and C(teams) of each of the C(others).
  type: list
  elements: dict
"""

import contextlib
from collections.abc import Mapping
from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.lookup import LookupBase
from jinja2 import TemplateError

from ..module_utils._base.codec import encode
from ..module_utils._base.errors import GpugateError
from ..module_utils._declare.fleet import Fleet, Peer, Team, joined_address, split_address, ssh_address
from ..module_utils._declare.repos import read_repos
from ..module_utils._declare.settings import is_loopback
from ..plugin_utils.as_typed import AsTyped, as_typed

_MISTAKES = (AnsibleError, GpugateError, TemplateError)
_TEAM_KEYS = ("name", "users", "groups")


class LookupModule(LookupBase):  # type: ignore[misc,unused-ignore]
    def run(self, terms: list[str], variables: Mapping[str, Any] | None = None, **options: Any) -> list[Any]:
        here, groups, hostvars = ((variables or {})[name] for name in ("inventory_hostname", "groups", "hostvars"))
        reader, others = as_typed(self._loader, variables or {}), []
        for name in sorted(set(groups.get("gpu_hosts") or groups["all"]) - {here}):
            own: Mapping[str, Any] = {}
            # Its files may be in a vault that this run cannot open.
            with contextlib.suppress(*_MISTAKES):
                own = hostvars[name]
            if groups.get("gpu_hosts") or "gpugate_repos" in own:
                others.append(Peer(name, _address(name, own), _teams(own, reader)))
        return [encode(Fleet(here, tuple(others)))]


def _address(name: str, own: Mapping[str, Any]) -> str | None:
    """Ansible's address serves unless it is the controller's own loopback, as the end of a tunnel is."""
    with contextlib.suppress(*_MISTAKES):
        if declared := own.get("gpugate_ssh_address"):
            return ssh_address(declared, name)
        host = str(own.get("ansible_host") or own.get("ansible_ssh_host") or name).rpartition("@")[2]
        port = own.get("ansible_port") or own.get("ansible_ssh_port")
        address = name if is_loopback(host) else joined_address(host, None if str(port) == "22" else port)
        return None if is_loopback(split_address(address)[0]) else ssh_address(address, name)
    return None


def _teams(own: Mapping[str, Any], reader: AsTyped) -> dict[str, Team] | None:
    """No other key is rendered, since it may need the facts of a host that this run leaves out."""
    with contextlib.suppress(*_MISTAKES):
        entries = own.get("gpugate_repos")
        if isinstance(entries, list) and all(isinstance(entry, Mapping) for entry in entries):
            teams = [{key: entry[key] for key in entry if str(key).strip().lower() in _TEAM_KEYS} for entry in entries]
            return {repo.name: Team(repo.users, repo.groups) for repo in read_repos(reader.restore(teams))}
    return None
