#!/usr/bin/python
# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cdi_refresh
short_description: Internal. Keep the CDI specs true to the hardware between runs
version_added: 1.0.0
description:
  - Points NVIDIA's C(nvidia-cdi-refresh.service), where the toolkit has it, at C(/etc/cdi/nvidia.yaml), and keeps the
    rest of its settings. Removes the copy in C(/var/run/cdi) once C(/etc/cdi) has a spec.
  - Enables C(gpugate-cdi-refresh.service), which does the work of M(gpugate.host.cdi_specs) at each boot and waits
    for slow drivers. The role ships its program, C(refresher).
  - Never reloads systemd.
author:
  - gpugate contributors (!UNKNOWN)
extends_documentation_fragment:
  - gpugate.host.attributes
  - gpugate.host.attributes.internal
  - gpugate.host.variables
  - gpugate.host.variables.state
"""

EXAMPLES = r"""
- name: Refresh the specs at boot and after driver upgrades
  gpugate.host.cdi_refresh:
"""

RETURN = r"""
actions:
  description: What was done, or would be done in check mode.
  returned: success
  type: list
  elements: str
  sample: [remove /run/cdi/nvidia.yaml]
"""

import sys

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.changes import Changes
from ..module_utils._cards.machine import read_machine
from ..module_utils._cards.refresh import remove_refresh, set_up_refresh
from ..module_utils._declare.settings import read_section
from ..module_utils._declare.variables import SpecSettings
from ..module_utils._module import STATE_ARGUMENT, VARIABLES_ARGUMENT, failing_clearly, finish

ARGUMENT_SPEC = {**VARIABLES_ARGUMENT, **STATE_ARGUMENT}


def main() -> None:
    module = AnsibleModule(ARGUMENT_SPEC, supports_check_mode=True)
    changes = Changes(module.check_mode)
    with failing_clearly(module):
        if module.params["state"] == "absent":
            remove_refresh(read_machine(), changes)
        else:
            set_up_refresh(
                read_machine(), read_section(SpecSettings, module.params["variables"]), sys.executable, changes
            )
    finish(module, changes)


if __name__ == "__main__":
    main()
