#!/usr/bin/python
# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: hardware
short_description: Internal. Publish a host's GPUs, keep their specs fresh, and record them
version_added: 1.1.0
description:
  - Does the work of M(gpugate.host.cdi_specs), M(gpugate.host.cdi_refresh) and M(gpugate.host.gpu_inventory), in that
    order and in one call. Use those for one step alone, or to remove what was added.
  - The role ships the program that runs at boot, C(refresher).
author:
  - gpugate contributors (!UNKNOWN)
requirements:
  - PyYAML, where there are specs in YAML
extends_documentation_fragment:
  - gpugate.host.attributes
  - gpugate.host.attributes.internal
  - gpugate.host.variables
"""

EXAMPLES = r"""
- name: Publish and record every GPU
  gpugate.host.hardware:
"""

RETURN = r"""
actions:
  description: What was done, or would be done in check mode.
  returned: success
  type: list
  elements: str
  sample: [write /etc/cdi/nvidia.yaml]
specs:
  description: The C(changed) and C(actions) of M(gpugate.host.cdi_specs).
  returned: success
  type: dict
inventory:
  description: The inventory, as M(gpugate.host.gpu_inventory) returns it.
  returned: success
  type: dict
"""

import sys
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.changes import Changes
from ..module_utils._cards.inventory import record_inventory
from ..module_utils._cards.machine import DRIVER_TIMEOUT, read_machine
from ..module_utils._cards.refresh import set_up_refresh
from ..module_utils._cards.specs import update_specs
from ..module_utils._declare.settings import read_section, read_variable
from ..module_utils._declare.variables import SpecSettings
from ..module_utils._module import VARIABLES_ARGUMENT, failing_clearly, finish

ARGUMENT_SPEC = VARIABLES_ARGUMENT


def main() -> None:
    module = AnsibleModule(ARGUMENT_SPEC, supports_check_mode=True)
    changes, recording = Changes(module.check_mode), Changes(module.check_mode)
    with failing_clearly(module):
        settings = read_section(SpecSettings, module.params["variables"])
        path = Path(read_variable("inventory_path", module.params["variables"].get("inventory_path")))
        # Each step reads the machine anew, since asking the driver can make device nodes.
        update_specs(read_machine(), settings, changes, DRIVER_TIMEOUT)
        specs = {"changed": bool(changes.actions), "actions": list(changes.actions)}
        set_up_refresh(read_machine(), settings, sys.executable, changes)
        inventory = record_inventory(read_machine(), path, DRIVER_TIMEOUT, recording)
    changes.include(recording)
    finish(module, changes, specs=specs, inventory=inventory)


if __name__ == "__main__":
    main()
