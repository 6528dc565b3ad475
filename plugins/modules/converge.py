#!/usr/bin/python
# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: converge
short_description: Internal. Publish a host's GPUs, set up its repos, and grant the devices
version_added: 2.0.0
description:
  - Does the work of M(gpugate.host.cdi_specs), M(gpugate.host.cdi_refresh), M(gpugate.host.gpu_inventory),
    M(gpugate.host.repos) and M(gpugate.host.cdi_grant), in that order and in one call. It ends at a step that fails.
  - The role C(gpugate.host.host) checks the host and ships the programs first.
author:
  - gpugate contributors (!UNKNOWN)
requirements:
  - PyYAML, where there are specs in YAML
extends_documentation_fragment:
  - gpugate.host.attributes
  - gpugate.host.attributes.internal
  - gpugate.host.variables
  - gpugate.host.variables.fleet
  - gpugate.host.variables.secrets
options:
  steps:
    description:
      - The steps to take. V(cards) is the first three of those modules.
      - Only all of them together can bring a host of another release up to date.
    type: list
    elements: str
    choices: [cards, repos, grants]
    default: [cards, repos, grants]
"""

EXAMPLES = r"""
- name: Set up the cards, the repos and the grants
  gpugate.host.converge:
    variables:
      repos:
        - name: gpu-a
          grants: [nvidia.com/gpu=0]
"""

RETURN = r"""
actions:
  description: What was done, or would be done in check mode.
  returned: always
  type: list
  elements: str
  sample: [write /etc/cdi/nvidia.yaml]
"""

import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._access.change import change_grants, declared_request
from ..module_utils._access.host import operators_host
from ..module_utils._base.changes import Changes
from ..module_utils._cards.inventory import record_inventory
from ..module_utils._cards.machine import DRIVER_TIMEOUT, read_machine
from ..module_utils._cards.refresh import set_up_refresh
from ..module_utils._cards.specs import update_specs
from ..module_utils._declare.fleet import Fleet, given_fleet
from ..module_utils._declare.settings import read_declaration, read_section
from ..module_utils._declare.variables import SpecSettings
from ..module_utils._migrate.stamp import stamp_host
from ..module_utils._module import (
    FLEET_ARGUMENT,
    SECRETS_ARGUMENT,
    VARIABLES_ARGUMENT,
    failing_clearly,
    finish,
    require_this_release,
)
from ..module_utils._repos.converge import converge

STEPS = ["cards", "repos", "grants"]
ARGUMENT_SPEC = {
    **VARIABLES_ARGUMENT,
    **FLEET_ARGUMENT,
    **SECRETS_ARGUMENT,
    "steps": {"type": "list", "elements": "str", "choices": STEPS, "default": STEPS},
}


def steps(
    variables: Mapping[str, Any], check_mode: bool, fleet: Fleet | None = None, chosen: Collection[str] = STEPS
) -> Iterator[Changes]:
    """Take a step each time that the next is asked for."""
    cards, inventory, grants = Changes(check_mode), Changes(check_mode), Changes(check_mode)
    specs, (repos, settings) = read_section(SpecSettings, variables), read_declaration(variables)
    specs_pending, revision = False, None
    if "cards" in chosen:
        # Each step reads the machine anew, since asking the driver can make device nodes.
        update_specs(read_machine(), specs, cards, DRIVER_TIMEOUT)
        specs_pending = bool(cards.actions)
        set_up_refresh(read_machine(), specs, sys.executable, cards)
        yield cards
        record_inventory(read_machine(), Path(settings.inventory_path), DRIVER_TIMEOUT, inventory)
        yield inventory
    # Before the grants: a removed repo must stop before its card can be handed over.
    if "repos" in chosen:
        converged, revision = converge(repos, settings, check_mode, fleet)
        stamp_host(converged)
        yield converged
    if "grants" in chosen:
        change_grants(declared_request(variables, specs_pending, revision), operators_host(), grants)
        yield grants


def main() -> None:
    module = AnsibleModule(ARGUMENT_SPEC, supports_check_mode=True)
    changes = Changes(module.check_mode)
    with failing_clearly(module, changes):
        if set(module.params["steps"]) != set(STEPS):
            require_this_release(module)
        fleet = given_fleet(module.params["fleet"])
        for step in steps(module.params["variables"], module.check_mode, fleet, module.params["steps"]):
            changes.include(step)
            if changes.failure:
                break
    finish(module, changes)


if __name__ == "__main__":
    main()
