#!/usr/bin/python
# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: repos
short_description: Internal. Give each repo a workspace, a Docker daemon and a gate
version_added: 1.0.0
description:
  - Reconciles all of a host's repos in one call. A repo that is not listed has its containers, daemon and gate
    stopped, and keeps its data.
  - Grants are for M(gpugate.host.cdi_grant). The programs must be there already; the role C(gpugate.host.gate) ships
    them and then calls this module.
  - With O(state=absent), it stops every repo, and removes gpugate's units, rules, sockets and programs.
  - The machine's own Docker is never configured or restarted.
author:
  - gpugate contributors (!UNKNOWN)
extends_documentation_fragment:
  - gpugate.host.attributes
  - gpugate.host.attributes.internal
  - gpugate.host.variables
  - gpugate.host.variables.fleet
  - gpugate.host.variables.secrets
  - gpugate.host.variables.state
"""

EXAMPLES = r"""
- name: Set up two repos
  gpugate.host.repos:
    variables:
      repos:
        - name: gpu-a
          ports: 8100-8199
        - name: gpu-a-dev
          fork_of: gpu-a
"""

RETURN = r"""
actions:
  description: What was done, or in check mode would be.
  returned: success
  type: list
  elements: str
  sample: [create the group gpugate-gpu-a, reload systemd]
revision:
  description:
    - A digest of the repos as they are now set up, or V(null) with O(state=absent).
    - Pass it to M(gpugate.host.cdi_grant) as O(gpugate.host.cdi_grant#module:repos_revision).
  returned: success
  type: str
  version_added: 1.1.0
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._declare.fleet import given_fleet
from ..module_utils._declare.settings import read_declaration, read_section
from ..module_utils._declare.variables import RunSettings
from ..module_utils._migrate.stamp import stamp_host
from ..module_utils._module import (
    FLEET_ARGUMENT,
    SECRETS_ARGUMENT,
    STATE_ARGUMENT,
    VARIABLES_ARGUMENT,
    failing_clearly,
    finish,
)
from ..module_utils._repos.converge import converge
from ..module_utils._repos.removal import uninstall

ARGUMENT_SPEC = {**VARIABLES_ARGUMENT, **FLEET_ARGUMENT, **SECRETS_ARGUMENT, **STATE_ARGUMENT}


def main() -> None:
    module = AnsibleModule(ARGUMENT_SPEC, supports_check_mode=True)
    with failing_clearly(module):
        if module.params["state"] == "absent":
            settings = read_section(RunSettings, module.params["variables"])
            changes, revision = uninstall(settings, settings.purge, module.check_mode), None
        else:
            fleet = given_fleet(module.params["fleet"])
            changes, revision = converge(*read_declaration(module.params["variables"]), module.check_mode, fleet)
            stamp_host(changes)
    finish(module, changes, revision=revision)


if __name__ == "__main__":
    main()
