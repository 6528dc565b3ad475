#!/usr/bin/python
# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_inventory
short_description: Detect a host's GPUs and CDI names, and record them
version_added: 1.0.0
description:
  - Finds NVIDIA cards with C(nvidia-smi) and on the PCI bus, other cards in sysfs, and the names that the specs in
    C(/etc/cdi) define, read as the installed Docker Engine reads them.
  - A broken driver, a lost card and a rejected or stale spec do not fail the task. Each is recorded and warned of.
  - The time of the check is recorded at every run, and does not count as a change.
author:
  - gpugate contributors (!UNKNOWN)
requirements:
  - PyYAML, where there are specs in YAML
extends_documentation_fragment:
  - gpugate.host.attributes
options:
  path:
    description: Where to record the inventory. Every account can read it. Anything else at that path fails the task.
    type: path
    default: /etc/rediacc/gpu/inventory.json
  timeout:
    description: Seconds to wait for C(nvidia-smi) before the driver counts as broken.
    type: int
    default: 60
"""

EXAMPLES = r"""
- name: Record the inventory
  gpugate.host.gpu_inventory:
  register: recorded

- name: Show the names that can be granted
  ansible.builtin.debug:
    var: recorded.inventory.cdi_devices
"""

RETURN = r"""
actions:
  description: What was done, or would be done in check mode.
  returned: success
  type: list
  elements: str
  version_added: 1.1.0
inventory:
  description: The inventory, as recorded.
  returned: success
  type: dict
  contains:
    format:
      description: The version of this layout.
      type: int
      sample: 1
    recorded_at:
      description: When the host was last checked, in UTC.
      type: str
      sample: "2027-01-04T09:00:00Z"
    platform:
      description: V(native) or V(wsl).
      type: str
    machine:
      description: The processor, as C(uname -m) prints it.
      type: str
      version_added: 1.1.0
    gpus:
      description: The cards. A value that the driver cannot give is null.
      type: list
      elements: dict
      contains:
        vendor:
          description: V(nvidia), V(amd), V(intel), or another maker's PCI vendor ID.
          type: str
        name:
          description: The model, or the PCI ID where nothing names it.
          type: str
        state:
          description: V(ok), V(unhealthy), V(no_driver), V(driver_broken) or V(lost).
          type: str
        uuid:
          description: The card's own identifier.
          type: str
        pci_address:
          description: The address as sysfs spells it.
          type: str
          sample: "0000:01:00.0"
        driver_version:
          description: The driver's version.
          type: str
        memory_mib:
          description: The card's memory.
          type: int
        cuda_version:
          description: The highest CUDA version that the driver supports.
          type: str
        brand:
          description: The brand as C(nvidia-smi) prints it.
          type: str
        compute_capability:
          description: The CUDA compute capability.
          type: str
          sample: "8.0"
        mig_enabled:
          description: Whether MIG is on. It can be on with no instance.
          type: bool
        target:
          description: What ROCm compiles for on an AMD card.
          type: str
          sample: gfx90a
          version_added: 1.1.0
        mig_instances:
          description:
            - Each has C(index), C(uuid), C(profile), C(memory_mib), C(gpu_instance_id) and C(compute_instance_id).
          type: list
          elements: dict
        device_nodes:
          description: The nodes that belong to this card.
          type: list
          elements: str
        cdi_names:
          description: The names that reach this card.
          type: list
          elements: str
        faults:
          description:
            - What the driver's report shows to be wrong. Each has C(kind), C(cause), C(cure) and C(is_disabling).
            - A disabling one makes the card V(unhealthy).
          type: list
          elements: dict
          version_added: 1.1.0
    cdi_devices:
      description: Every name that can be granted.
      type: list
      elements: str
    problems:
      description: What is wrong, each with its cure.
      type: list
      elements: str
"""

from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.changes import Changes
from ..module_utils._base.paths import DEFAULT_INVENTORY
from ..module_utils._cards.inventory import record_inventory
from ..module_utils._cards.machine import DRIVER_TIMEOUT, read_machine
from ..module_utils._declare import values
from ..module_utils._module import failing_clearly, finish, require_this_release

ARGUMENT_SPEC = {
    "path": {"type": "path", "default": str(DEFAULT_INVENTORY)},
    "timeout": {"type": "int", "default": DRIVER_TIMEOUT},
}


def main() -> None:
    module = AnsibleModule(ARGUMENT_SPEC, supports_check_mode=True)
    changes = Changes(module.check_mode)
    with failing_clearly(module):
        require_this_release(module)
        path = Path(values.absolute_path(module.params["path"], "path"))
        timeout = values.whole_number(module.params["timeout"], "timeout", 1, 3600)
        inventory = record_inventory(read_machine(), path, timeout, changes)
    finish(module, changes, inventory=inventory)


if __name__ == "__main__":
    main()
