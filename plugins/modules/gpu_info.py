#!/usr/bin/python
# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_info
short_description: Tell which GPUs a host has, who is granted them and who is using them
version_added: 1.0.0
description:
  - Returns the recorded inventory and its age, and reads the grantable names, the grants and their use live.
  - A part that cannot be read does not fail the task. It is named in RV(unknown) and explained in RV(problems).
  - Takes no lock and starts no repo's daemon.
author:
  - gpugate contributors (!UNKNOWN)
extends_documentation_fragment:
  - gpugate.host.attributes.info
notes:
  - It is for root and the repos' members. Members get RV(holders) only while the warden runs.
seealso:
  - module: gpugate.host.gpu_inventory
  - module: gpugate.host.cdi_grant
options:
  inventory_path:
    description: Where the inventory is recorded. By default, the path that the host was set up with.
    type: path
  detect:
    description: Ask the drivers for RV(cards) now, instead of reading the record. Nothing is recorded.
    type: bool
    default: false
  timeout:
    description: With O(detect), seconds to wait for C(nvidia-smi) before the driver counts as broken.
    type: int
    default: 60
  since:
    description:
      - The start of the span that RV(usage) adds up, as a time such as V(2027-01-04T09:00), or so long ago, as V(7d).
      - By default, the span has the 28 days up to its end.
    type: str
    version_added: 2.0.0
  until:
    description: The end of that span, likewise. By default, and at the latest, it is now.
    type: str
    version_added: 2.0.0
"""

EXAMPLES = r"""
- name: Look at the host
  gpugate.host.gpu_info:
    detect: true
  register: info

- name: Show the healthy cards that no container holds
  ansible.builtin.debug:
    msg: "{{ info.cards | selectattr('state', 'eq', 'ok') | rejectattr('holders') | map(attribute='id') }}"
  when: "'holders' not in info.unknown"
"""

RETURN = r"""
checked_at:
  description: The host's time, in UTC.
  returned: success
  type: str
  sample: "2027-01-04T09:00:00Z"
inventory:
  description: The inventory as M(gpugate.host.gpu_inventory) recorded it, or V(null) if it is missing or damaged.
  returned: success
  type: dict
inventory_age_seconds:
  description: How long ago it was recorded, or V(null).
  returned: success
  type: int
detected:
  description: Whether RV(cards) comes from the drivers, rather than from the record.
  returned: success
  type: bool
platform:
  description: V(native) or V(wsl), or V(null) when the cards are unknown.
  returned: success
  type: str
cards:
  description: Each card with the fields that it has in an inventory, and these.
  returned: success
  type: list
  elements: dict
  contains:
    id:
      description: The PCI address, or failing that the UUID or the card's position.
      type: str
    state:
      description: As in an inventory. With O(detect), a recorded card that is no longer found is V(absent).
      type: str
    faults:
      description: As in an inventory, with what the warden has seen since, XIDs included.
      type: list
      elements: dict
      version_added: 1.1.0
    outage:
      description: V(null) if the card takes new work. Otherwise its C(state), V(drained) or V(cordoned), and C(reason).
      type: dict
      version_added: 1.1.0
    cdi_names:
      description: The names that reach this card now, whatever the record says.
      type: list
      elements: str
    grants:
      description: The entries of RV(grants) that are for this card, under any name.
      type: list
      elements: dict
    holders:
      description: The entries of RV(holders) that hold this card.
      type: list
      elements: dict
    load:
      description:
        - The warden's latest C(percent), C(memory_used_mib), C(temperature_celsius), C(power_watts) and C(processes).
        - Each is V(null) where the driver cannot say, or the sample is over three minutes old.
        - A process has a C(pid), C(name), C(memory_mib), C(is_graphics), C(repo), C(container), C(container_id),
          C(account) and C(gpu_instance_id). Outside the gate its C(repo) is V(null).
      type: dict
      version_added: 1.1.0
    why_not_free:
      description:
        - Why the pool would not hand the card out, by the warden's latest sample and apart from the repos' own jobs.
        - V(null) where nothing is known to stand in the way.
      type: str
      version_added: 2.0.0
cdi_devices:
  description: Every name that can be granted now.
  returned: success
  type: list
  elements: str
grants:
  description: The grants, as the gate sees them now.
  returned: success
  type: list
  elements: dict
  contains:
    repo:
      description: The repo that has the grant.
      type: str
    device:
      description: The CDI name.
      type: str
    exclusive:
      description: Whether it reserves its cards.
      type: bool
    until:
      description: When it ends, or V(null).
      type: str
    cards:
      description: The physical cards that it was granted for.
      type: list
      elements: str
    state:
      description: V(active), V(suspended), V(missing) or V(expired).
      type: str
    reason:
      description: Why it is suspended or missing, with the cure.
      type: str
holders:
  description: The repos' running containers that hold a card.
  returned: success
  type: list
  elements: dict
  contains:
    repo:
      description: The repo that runs it.
      type: str
    container:
      description: Its name.
      type: str
    id:
      description: Its full ID.
      type: str
    account:
      description: Who started it, or V(null) where the warden has not seen that.
      type: str
      version_added: 2.0.0
    devices:
      description: The CDI names that it asked for. Only root sees them.
      type: list
      elements: str
    cards:
      description: The physical cards that it holds.
      type: list
      elements: str
    granted:
      description: Whether its repo's grants still cover those cards, or V(null) when the grants are unknown.
      type: bool
repos:
  description:
    - Each repo's C(name), with its gate's counts of C(refusals) and C(admitted_devices) since the host booted.
    - A count that cannot be read is V(null).
  returned: success
  type: list
  elements: dict
retired:
  description:
    - The C(name), C(path) and C(bytes) of the data that each removed repo has left.
    - The warden measures it when the repo is removed, at boot and daily. Until then C(bytes) is V(null).
  returned: success
  type: list
  elements: dict
  version_added: 1.1.0
usage:
  description: The cards' use over time, or V(null) if it cannot be read. Outside the gate, C(repo) is V(null).
  returned: success
  type: dict
  version_added: 1.1.0
  contains:
    sampled_at:
      description: When the warden last looked at the cards, or V(null).
      type: str
    since:
      description: The start of the span, which is on the hour.
      type: str
      version_added: 2.0.0
    until:
      description: Its end. An hour that it touches counts whole.
      type: str
      version_added: 2.0.0
    days:
      description: Each C(day) and C(repo) of the span, with C(held_hours), C(busy_hours) and C(unknown_hours).
      type: list
      elements: dict
    accounts:
      description: The same hours for each C(repo) and C(account). An account that is not known is V(null).
      type: list
      elements: dict
      version_added: 2.0.0
    gaps:
      description: Why hours of the span are left out, as for a day that is damaged or no longer kept.
      type: list
      elements: str
      version_added: 2.0.0
    totals:
      description: Each C(card) and C(repo), with its C(held_seconds), C(busy_seconds) and C(unknown_seconds) so far.
      type: list
      elements: dict
    idle_reservations:
      description:
        - The C(repo), C(device), C(since) and C(idle_seconds) of each exclusive grant on which nothing is at work.
        - C(held) says that a container holds it. Such a one is listed after ten minutes with no load.
      type: list
      elements: dict
pool:
  description:
    - The pool's C(devices), C(shares), C(max_seconds) and C(idle_seconds), its C(claims), and who is C(waiting).
    - It is V(null) for a host with no pool.
  returned: success
  type: dict
  version_added: 1.1.0
bypass:
  description: The people other than root who can reach a card with no grant. The account V(*) means every account.
  returned: success
  type: list
  elements: dict
  sample: [{account: alice, through: [the group docker]}]
problems:
  description: What is wrong, each with its cure.
  returned: success
  type: list
  elements: str
unknown:
  description: Which of RV(cards), RV(cdi_devices), RV(grants), RV(holders) and RV(repos) are empty because unreadable.
  returned: success
  type: list
  elements: str
  sample: [grants]
"""

from dataclasses import asdict
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.times import utc_now
from ..module_utils._cards.machine import DRIVER_TIMEOUT
from ..module_utils._declare import readers, values
from ..module_utils._module import failing_clearly, require_this_release
from ..module_utils._report.bypass import find_bypassers
from ..module_utils._report.status import take_status
from ..module_utils._report.usage import Span, span_of

ARGUMENT_SPEC = {
    "inventory_path": {"type": "path"},
    "detect": {"type": "bool", "default": False},
    "timeout": {"type": "int", "default": DRIVER_TIMEOUT},
    "since": {"type": "str"},
    "until": {"type": "str"},
}


def _span(given_since: str | None, given_until: str | None) -> Span:
    since = readers.when(given_since, "since") if given_since else None
    until = readers.when(given_until, "until") if given_until else None
    if since and until and since > until:
        raise values.DeclarationError("since", f"{given_since} is after {given_until}. Give an earlier time.")
    return span_of(since, until, utc_now())


def main() -> None:
    module = AnsibleModule(ARGUMENT_SPEC, supports_check_mode=True)
    with failing_clearly(module):
        require_this_release(module, only_reads=True)
        given_path = module.params["inventory_path"]
        status = take_status(
            inventory_path=Path(values.absolute_path(given_path, "inventory_path")) if given_path else None,
            detect=module.params["detect"],
            timeout=values.whole_number(module.params["timeout"], "timeout", 1, 3600),
            span=_span(module.params["since"], module.params["until"]),
        )
        bypass = find_bypassers(status.cards)
    module.exit_json(changed=False, bypass=bypass, **asdict(status))


if __name__ == "__main__":
    main()
