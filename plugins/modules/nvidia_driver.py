#!/usr/bin/python
# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: nvidia_driver
short_description: Internal. Take one step of an upgrade of NVIDIA's driver
version_added: 1.1.0
description:
  - The role C(gpugate.host.driver) takes the steps in order, and reboots before V(verify). Use that, or the playbook
    C(gpugate.host.driver).
  - Each step goes by what it finds on the host, so an upgrade that failed is resumed by starting again.
author:
  - gpugate contributors (!UNKNOWN)
extends_documentation_fragment:
  - gpugate.host.attributes
  - gpugate.host.attributes.internal
  - gpugate.host.variables
options:
  step:
    description: The step to take.
    type: str
    required: true
    choices:
      plan: Check the repos' images, choose, rehearse and fetch the packages, and say what is to do.
      drain: Start no new container on any card.
      wait: Wait for the jobs for up to a minute, and act on C(gpugate_driver_on_timeout) once O(deadline) has passed.
      install: Install the packages, and hold them where that is safe.
      check_boot: Fail unless the kernel that boots next has a module of that version that it can load.
      verify: Regenerate the specs, record the inventory, and start a container on each card.
      lift: Lift the drain, and start again the containers with a restart policy that V(wait) stopped.
  deadline:
    description: For V(wait), the RV(deadline) that V(drain) returned.
    type: float
"""

EXAMPLES = r"""
- name: See what an upgrade would do
  gpugate.host.nvidia_driver:
    step: plan
    variables:
      driver_version: 580.95.05
      driver_packages: [nvidia-open]
  check_mode: true

- name: Give up an upgrade that failed
  gpugate.host.nvidia_driver:
    step: lift
"""

RETURN = r"""
actions:
  description: What was done, or would be done in check mode.
  returned: success
  type: list
  elements: str
plan:
  description: What is to do, in words.
  returned: by V(plan)
  type: str
is_due:
  description: Whether there is an upgrade to make or to resume.
  returned: by V(plan)
  type: bool
must_reboot:
  description: Whether its reboot is still to come.
  returned: by V(plan)
  type: bool
deadline:
  description: When the wait ends, in seconds since 1970.
  returned: by V(drain)
  type: float
retries:
  description: How often V(wait) may have to be repeated.
  returned: by V(drain)
  type: int
jobs:
  description: The work that still ran.
  returned: by V(wait)
  type: list
  elements: str
is_waiting:
  description: Whether to repeat the step.
  returned: by V(wait)
  type: bool
tried:
  description: The CDI names on which a container saw its card.
  returned: by V(verify)
  type: list
  elements: str
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.changes import Changes
from ..module_utils._declare.settings import read_section
from ..module_utils._declare.variables import DriverRequest
from ..module_utils._driver import drain, plan, verify
from ..module_utils._module import VARIABLES_ARGUMENT, failing_clearly, finish, require_this_release

ARGUMENT_SPEC = {
    "step": {
        "type": "str",
        "required": True,
        "choices": ["plan", "drain", "wait", "install", "check_boot", "verify", "lift"],
    },
    **VARIABLES_ARGUMENT,
    "deadline": {"type": "float"},
}
_STEPS = {
    "plan": plan.plan,
    "drain": drain.drain,
    "install": plan.install,
    "check_boot": plan.check_boot,
    "verify": verify.verify,
    "lift": drain.lift,
}


def main() -> None:
    module = AnsibleModule(ARGUMENT_SPEC, required_if=[("step", "wait", ["deadline"])], supports_check_mode=True)
    changes, step = Changes(module.check_mode), module.params["step"]
    with failing_clearly(module):
        require_this_release(module)
        request = read_section(DriverRequest, module.params["variables"])
        if step not in ("plan", "drain", "wait", "lift") and not request.version:
            module.fail_json(msg=f"The step {step} needs a version. Set gpugate_driver_version.")
        if step == "wait":
            returned = drain.wait(request, module.params["deadline"], changes)
        else:
            returned = _STEPS[step](request, changes)
    finish(module, changes, **returned)


if __name__ == "__main__":
    main()
