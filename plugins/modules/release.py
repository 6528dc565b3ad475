#!/usr/bin/python
# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: release
short_description: Internal. Tell which release a host runs, or take it out of release 1.x
version_added: 2.0.0
description:
  - The role C(gpugate.host.host) ships the programs and sets up the repos afterwards. Until it has, they are closed.
author:
  - gpugate contributors (!UNKNOWN)
extends_documentation_fragment:
  - gpugate.host.attributes
  - gpugate.host.attributes.internal
options:
  migrate:
    description: On a host of release 1.x, stop all that it runs and convert all that it stored.
    type: bool
    default: false
  allow_stop:
    description: Stop the running containers for that. Otherwise they fail the task, and nothing changes.
    type: bool
    default: false
  allow_reload:
    description: Go on even if the systemd reload that follows cuts a container off its GPU.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Ask which release the host runs
  gpugate.host.release:
  register: found
"""

RETURN = r"""
release:
  description: What the host had before the call.
  returned: success
  type: dict
  contains:
    other: {description: "The host's release, or V(null) where it has this one or none.", type: str}
    needs_migration: {description: Whether that is release 1.x., type: bool}
    repos: {description: The repos that are set up., type: list, elements: str}
    files: {description: The SHA-256 of each shipped file that has the right owner and mode., type: dict}
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.changes import Changes
from ..module_utils._migrate.stamp import survey
from ..module_utils._migrate.step import migrate
from ..module_utils._module import failing_clearly, finish

ARGUMENT_SPEC = {
    "migrate": {"type": "bool", "default": False},
    "allow_stop": {"type": "bool", "default": False},
    "allow_reload": {"type": "bool", "default": False},
}


def main() -> None:
    module = AnsibleModule(ARGUMENT_SPEC, supports_check_mode=True)
    changes = Changes(module.check_mode)
    with failing_clearly(module):
        release = survey()
        if module.params["migrate"]:
            migrate(module.params["allow_stop"], module.params["allow_reload"], changes)
    finish(module, changes, release=release)


if __name__ == "__main__":
    main()
