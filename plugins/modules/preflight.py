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
  - On a host that is new to gpugate, also fails on a kernel that lacks a needed feature, and on what O(allow_untested)
    names.
  - Returns the packages that the host lacks.
author:
  - gpugate contributors (!UNKNOWN)
extends_documentation_fragment:
  - gpugate.host.attributes.info
  - gpugate.host.attributes.internal
  - gpugate.host.repos
  - gpugate.host.repos.places
options:
  repos:
    required: true
  inventory_path:
    description: Where the inventory is to be recorded. When not given, V(/etc/rediacc/gpu/inventory.json).
    type: str
    version_added: 1.1.0
  metrics_file:
    description: Where Prometheus metrics are to be written.
    type: str
    version_added: 1.1.0
  install_docker:
    description: Whether a missing Docker Engine is a package to install, or a failure.
    type: bool
    default: true
  check_offer:
    description: Where Docker is missing, fail unless the distribution's is new enough. Refresh apt's lists first.
    type: bool
    default: false
  nvidia_toolkit:
    description: The wishes for NVIDIA's toolkit, as M(gpugate.host.nvidia_toolkit_source) takes them.
    type: dict
    version_added: 1.1.0
    suboptions:
      install:
        description: One of V(auto), V(true) and V(false).
        type: raw
        default: auto
      version:
        description: The exact version.
        type: raw
      mirror:
        description: The repository's address.
        type: raw
        default: https://nvidia.github.io/libnvidia-container
"""

EXAMPLES = r"""
- name: Check the host
  gpugate.host.preflight:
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
  description: Whether the host meets O(nvidia_toolkit), which leaves nothing to install or to mend.
  returned: success
  type: bool
  version_added: 1.1.0
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.errors import GpugateError
from ..module_utils._cards.machine import read_machine
from ..module_utils._cards.toolkit import is_settled
from ..module_utils._declare.hardware import DEFAULT_MIRROR
from ..module_utils._declare.settings import read_declaration
from ..module_utils._migrate.stamp import survey
from ..module_utils._module import failing_clearly
from ..module_utils._repos import requirements
from ..module_utils._repos.preflight import check_host_fits, kernel_gaps
from ..module_utils._repos.removal import installed_config

ARGUMENT_SPEC = {
    "repos": {"type": "raw", "required": True},
    "data_root": {"type": "str"},
    "network": {"type": "str"},
    "inventory_path": {"type": "str"},
    "metrics_file": {"type": "str"},
    "allow_untested": {"type": "bool", "default": False},
    "install_docker": {"type": "bool", "default": True},
    "check_offer": {"type": "bool", "default": False},
    "nvidia_toolkit": {
        "type": "dict",
        "options": {
            "install": {"type": "raw", "default": "auto"},
            "version": {"type": "raw"},
            "mirror": {"type": "raw", "default": DEFAULT_MIRROR},
        },
    },
}


def main() -> None:
    module = AnsibleModule(ARGUMENT_SPEC, supports_check_mode=True)
    with failing_clearly(module):
        requirements.check_platform()
        release = survey()
        repos, settings = read_declaration(module.params)
        installed = installed_config(settings)
        check_host_fits(repos, settings, installed)
        if not installed.network and (gaps := list(kernel_gaps())):
            raise GpugateError("\n".join(gaps))
        manager, packages = requirements.missing_packages(module.params["install_docker"])
        if manager and module.params["check_offer"] and manager.packages["dockerd"] in packages:
            requirements.check_offered_engine(manager)
        toolkit = module.params["nvidia_toolkit"]
        settled = toolkit is not None and is_settled(read_machine(), toolkit)
    module.exit_json(
        changed=False,
        packages=packages,
        package_manager=manager and manager.name,
        nvidia_toolkit_settled=settled,
        release=release,
    )


if __name__ == "__main__":
    main()
