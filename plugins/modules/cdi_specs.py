#!/usr/bin/python
# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cdi_specs
short_description: Internal. Publish a host's GPUs as CDI specs
version_added: 1.0.0
description:
  - Generates NVIDIA's spec with C(nvidia-ctk), checks it as the installed Docker Engine would, and replaces
    C(/etc/cdi/nvidia.yaml) where the content differs. If that fails, the old spec stays and the task warns.
  - Writes a spec for the render nodes and one for AMD cards, and removes each when its hardware has gone.
  - Never defines a name that someone else's file in C(/etc/cdi) defines, since the engine would resolve neither.
author:
  - gpugate contributors (!UNKNOWN)
requirements:
  - PyYAML, where there are specs in YAML
extends_documentation_fragment:
  - gpugate.host.attributes
  - gpugate.host.attributes.internal
  - gpugate.host.variables
  - gpugate.host.variables.state
options:
  timeout:
    description: Seconds to wait for C(nvidia-ctk).
    type: int
    default: 60
"""

EXAMPLES = r"""
- name: Publish every GPU
  gpugate.host.cdi_specs:
"""

RETURN = r"""
actions:
  description: What was done, or would be done in check mode.
  returned: success
  type: list
  elements: str
  sample: [write /etc/cdi/nvidia.yaml]
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.changes import Changes
from ..module_utils._cards.machine import DRIVER_TIMEOUT, read_machine
from ..module_utils._cards.specs import remove_own_specs, update_specs
from ..module_utils._declare import values
from ..module_utils._declare.settings import read_section
from ..module_utils._declare.variables import SpecSettings
from ..module_utils._module import STATE_ARGUMENT, VARIABLES_ARGUMENT, failing_clearly, finish

ARGUMENT_SPEC = {**VARIABLES_ARGUMENT, **STATE_ARGUMENT, "timeout": {"type": "int", "default": DRIVER_TIMEOUT}}


def main() -> None:
    module = AnsibleModule(ARGUMENT_SPEC, supports_check_mode=True)
    changes = Changes(module.check_mode)
    with failing_clearly(module):
        if module.params["state"] == "absent":
            remove_own_specs(read_machine(), changes)
        else:
            timeout = values.whole_number(module.params["timeout"], "timeout", 1, 3600)
            update_specs(read_machine(), read_section(SpecSettings, module.params["variables"]), changes, timeout)
    finish(module, changes)


if __name__ == "__main__":
    main()
