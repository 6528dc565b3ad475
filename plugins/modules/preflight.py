#!/usr/bin/python
# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: preflight
short_description: Internal. Check that a host can carry the declared repos
version_added: 1.0.0
description:
  - Fails, before anything has changed, on an engine older than 26.1, a host without systemd or cgroup v2, an unknown
    user, or a file, folder, group, port or network that belongs to something else.
  - On a host that is new to gpugate, also fails on a kernel that lacks a needed feature, and on what
    C(gpugate_allow_untested) names.
  - On a host of release 1.x, also fails on a running container, unless stopping it is allowed.
  - Returns the packages that the host lacks.
author:
  - gpugate contributors (!UNKNOWN)
extends_documentation_fragment:
  - gpugate.host.attributes.info
  - gpugate.host.attributes.internal
  - gpugate.host.variables
  - gpugate.host.variables.secrets
options:
  check_offer:
    description: Where Docker is missing, fail unless the distribution's is new enough. Refresh apt's lists first.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Check the host
  gpugate.host.preflight:
    variables:
      repos:
        - name: gpu-a
          ports: 8100-8199
"""

RETURN = r"""
packages:
  description: The packages to install.
  returned: success
  type: list
  elements: str
  sample: [docker.io, nftables]
package_manager:
  description: V(apt), V(dnf) or V(zypper), or V(null) when nothing is missing.
  returned: success
  type: str
release:
  description: As M(gpugate.host.release) returns it.
  returned: success
  type: dict
nvidia_toolkit_settled:
  description: Whether the host has the toolkit that is asked for, which leaves nothing to install or to mend.
  returned: success
  type: bool
  version_added: 1.1.0
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.errors import GpugateError
from ..module_utils._cards.machine import read_machine
from ..module_utils._cards.toolkit import is_settled
from ..module_utils._declare.settings import read_declaration, read_section
from ..module_utils._declare.variables import ToolkitRequest
from ..module_utils._migrate.readiness import config_to_check
from ..module_utils._migrate.stamp import survey
from ..module_utils._module import SECRETS_ARGUMENT, VARIABLES_ARGUMENT, failing_clearly
from ..module_utils._repos import requirements
from ..module_utils._repos.preflight import check_host_fits, kernel_gaps

ARGUMENT_SPEC = {**VARIABLES_ARGUMENT, **SECRETS_ARGUMENT, "check_offer": {"type": "bool", "default": False}}


def main() -> None:
    module = AnsibleModule(ARGUMENT_SPEC, supports_check_mode=True)
    with failing_clearly(module):
        requirements.check_platform()
        release = survey()
        repos, settings = read_declaration(module.params["variables"])
        installed = config_to_check(settings)
        check_host_fits(repos, settings, installed)
        if not installed.network and (gaps := list(kernel_gaps())):
            raise GpugateError("\n".join(gaps))
        manager, packages = requirements.missing_packages(settings.install_docker)
        if manager and module.params["check_offer"] and manager.packages["dockerd"] in packages:
            requirements.check_offered_engine(manager)
        settled = is_settled(read_machine(), read_section(ToolkitRequest, module.params["variables"]))
    module.exit_json(
        changed=False,
        packages=packages,
        package_manager=manager and manager.name,
        nvidia_toolkit_settled=settled,
        release=release,
    )


if __name__ == "__main__":
    main()
