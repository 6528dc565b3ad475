#!/usr/bin/python
# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cdi_grant
short_description: Grant CDI devices to repos, and revoke them
version_added: 1.0.0
description:
  - With O(repos), reconciles the grants of the whole host, and revokes whatever is not listed. With O(repo), grants or
    revokes the named devices of one repo and leaves the rest.
  - A call that is refused changes nothing. Otherwise it applies to the next Docker request and to the kernel's device
    fence at once, with no restart. A running container keeps its card until it has ended, and only then does the
    card pass to another repo.
  - A grant admits one exact name. An exclusive grant reserves the physical card, under all of its names.
author:
  - gpugate contributors (!UNKNOWN)
requirements:
  - PyYAML
extends_documentation_fragment:
  - gpugate.host.attributes
options:
  repos:
    description:
      - Every repo of the host, as C(gpugate_repos) lists them. Only C(name), C(grants) and C(pool) have an effect here.
      - A grant is a CDI name, or has a C(device) and may have C(exclusive), C(until), C(lent_by) and C(from).
      - With C(pool), a repo may hold that many C(cards) of the host's pool at once.
    type: raw
  pool:
    description:
      - The cards that repos take by themselves, as C(devices), with an optional C(max_time) and C(idle_time).
      - It goes with O(repos), whose C(pool) keys give the shares. When not given there, the host has no pool.
    type: raw
    version_added: 1.1.0
  repo:
    description: The one repo whose O(devices) to grant or revoke.
    type: raw
  devices:
    description: Exact CDI names.
    type: list
    elements: str
  exclusive:
    description: Reserve the cards behind O(devices) for O(repo). When not given, V(false).
    type: bool
  until:
    description: When the grant of O(devices) ends. A time with no zone is UTC. When not given, it does not end.
    type: str
  state:
    description: Whether O(repo) has O(devices). When not given, V(present).
    type: str
    choices: [present, absent]
  on_revoke:
    description:
      - What happens to running containers whose grant is revoked or ends. V(report) names them, and V(stop) stops them.
      - The host remembers it, since a loan ends without Ansible. When not given it stays as it is, at first V(report).
    type: str
  grace_seconds:
    description: The time from SIGTERM to SIGKILL, up to 120. It is remembered like O(on_revoke), and at first V(30).
    type: str
  drain:
    description:
      - CDI names, or V(all). Jobs on those cards go on, and no new container starts on them, under any name.
      - The host remembers it. When not given it stays as it is, and V([]) lifts it.
    type: raw
    version_added: 1.1.0
  on_unhealthy:
    description:
      - V(report) names a sick card, and V(cordon) also starts no new container on it until it has recovered.
      - It is remembered like O(drain), and at first V(cordon).
    type: str
    version_added: 1.1.0
  accept_moved_cards:
    description: Bind grants whose names have moved to the cards that those names reach now, if nothing conflicts.
    type: bool
    default: false
  specs_pending:
    description: In check mode, only warn of unknown names, because a real run would have written CDI specs by now.
    type: bool
    default: false
  repos_revision:
    description:
      - The C(revision) that M(gpugate.host.repos) returned earlier in this run.
      - The call fails if another run has changed the repos since, so that one run's grants never meet another's repos.
    type: str
    version_added: 1.1.0
"""

EXAMPLES = r"""
- name: Reconcile the whole host
  gpugate.host.cdi_grant:
    repos:
      - name: gpu-a
        grants:
          - device: nvidia.com/gpu=0
            exclusive: true
      - name: gpu-b

- name: Lend a card
  gpugate.host.cdi_grant:
    repo: gpu-b
    devices: [nvidia.com/gpu=1]
    until: 2027-01-04 09:00

- name: Take it back early, and stop what still runs on it
  gpugate.host.cdi_grant:
    repo: gpu-b
    devices: [nvidia.com/gpu=1]
    state: absent
    on_revoke: stop
"""

RETURN = r"""
actions:
  description: What was done, or would be done in check mode.
  returned: success, and when a change is incomplete
  type: list
  elements: str
  version_added: 1.1.0
grants:
  description: Every grant of the host, after the call. The pool's cards are among them, under the repo "(pool)".
  returned: success
  type: list
  elements: dict
  contains:
    repo: {description: The repo., type: str}
    device: {description: The CDI name., type: str}
    exclusive: {description: Whether the cards are reserved., type: bool}
    until: {description: "The end in UTC, or V(null).", type: str}
    cards: {description: The cards that the name was granted for., type: list, elements: str}
    state:
      description:
        - V(active), V(suspended), V(missing), V(expired), or V(arriving) while other repos' jobs are still on its card.
        - A loan with C(lent_by) can also be V(booked) or V(returning), and its owner's grant V(lent).
      type: str
    reason: {description: "Why the grant is suspended, missing or lent.", type: str}
    lent_by: {description: The repo that lends its reserved card. Only such a loan has it., type: str}
    from: {description: "The start of such a loan in UTC, or V(null).", type: str}
holders:
  description:
    - The containers that still hold a revoked device.
    - Each has C(repo), C(container), C(id), C(devices) and C(cards).
  returned: success, and when a revocation is incomplete
  type: list
  elements: dict
stopped:
  description: The containers that were stopped, in the form of RV(holders).
  returned: success, and when a revocation is incomplete
  type: list
  elements: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._access.change import change_grants, read_request
from ..module_utils._access.host import operators_host
from ..module_utils._base.changes import Changes
from ..module_utils._module import failing_clearly, finish, require_this_release

ARGUMENT_SPEC = {
    "repos": {"type": "raw"},
    "pool": {"type": "raw"},
    "repo": {"type": "raw"},
    "devices": {"type": "list", "elements": "str"},
    "exclusive": {"type": "bool"},
    "until": {"type": "str"},
    "state": {"type": "str", "choices": ["present", "absent"]},
    "on_revoke": {"type": "str"},
    "grace_seconds": {"type": "str"},
    "drain": {"type": "raw"},
    "on_unhealthy": {"type": "str"},
    "accept_moved_cards": {"type": "bool", "default": False},
    "specs_pending": {"type": "bool", "default": False},
    "repos_revision": {"type": "str"},
}


def main() -> None:
    module = AnsibleModule(
        ARGUMENT_SPEC,
        required_one_of=[("repos", "repo")],
        required_together=[("repo", "devices")],
        mutually_exclusive=[
            ("repo", "pool"),
            *(("repos", option) for option in ("repo", "exclusive", "until", "state")),
        ],
        supports_check_mode=True,
    )
    changes = Changes(module.check_mode)
    with failing_clearly(module):
        require_this_release(module)
        returned = change_grants(read_request(module.params), operators_host(), changes)
    finish(module, changes, **returned)


if __name__ == "__main__":
    main()
