#!/usr/bin/python
# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: reload_guard
short_description: Internal. Stop before a systemd reload would cut a container off its GPU
version_added: 1.0.0
description:
  - A container of the machine's own Docker that got its GPU from C(--gpus) or the C(nvidia) runtime loses it when
    systemd reloads, if Docker uses systemd's cgroup driver. This module fails and names such containers.
  - Put it before anything that reloads systemd, which most package installs do.
author:
  - gpugate contributors (!UNKNOWN)
extends_documentation_fragment:
  - gpugate.host.attributes.info
  - gpugate.host.attributes.internal
options:
  allow:
    description: Pass even when containers would lose their GPU.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Make sure that a reload harms no container
  gpugate.host.reload_guard:
"""

RETURN = r""" # """

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._module import failing_clearly
from ..module_utils._system.reload_guard import guard_reload

ARGUMENT_SPEC = {"allow": {"type": "bool", "default": False}}


def main() -> None:
    module = AnsibleModule(ARGUMENT_SPEC, supports_check_mode=True)
    with failing_clearly(module):
        guard_reload(module.params["allow"])
    module.exit_json(changed=False)


if __name__ == "__main__":
    main()
