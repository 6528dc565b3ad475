#!/usr/bin/python
# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: nvidia_toolkit_source
short_description: Internal. Give the package manager a verified source for the NVIDIA Container Toolkit
version_added: 1.0.0
description:
  - Decides whether C(nvidia-container-toolkit-base) must be installed. If so, checks the repository's key against a
    fingerprint, defines the repository for apt, dnf or zypper, and fetches its index. The install is left to the
    package manager's own module.
  - Reuses a working definition that someone else wrote, and fails on a broken one. If the package manager cannot use
    the new definition, it is taken back.
  - Uses no network when there is nothing to install, or in check mode.
author:
  - gpugate contributors (!UNKNOWN)
extends_documentation_fragment:
  - gpugate.host.attributes
  - gpugate.host.attributes.internal
  - gpugate.host.variables
"""

EXAMPLES = r"""
- name: Prepare to install the toolkit
  gpugate.host.nvidia_toolkit_source:
  register: toolkit

- name: Install it
  ansible.builtin.apt:
    name: "{{ toolkit.package }}"
  when: toolkit.package_manager == 'apt'
"""

RETURN = r"""
actions:
  description: What was done, or would be done in check mode.
  returned: success
  type: list
  elements: str
package_manager:
  description: V(apt), V(dnf) or V(zypper). Null where there is nothing to install.
  returned: success
  type: str
package:
  description: What to install, as that package manager spells it. Null where there is nothing to install.
  returned: success
  type: str
  sample: nvidia-container-toolkit-base=1.20.0-1
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.changes import Changes
from ..module_utils._base.errors import GpugateError
from ..module_utils._cards.machine import read_machine
from ..module_utils._cards.toolkit import prepare
from ..module_utils._declare.settings import read_section
from ..module_utils._declare.variables import ToolkitRequest
from ..module_utils._module import VARIABLES_ARGUMENT, failing_clearly, finish

ARGUMENT_SPEC = VARIABLES_ARGUMENT

_LARGEST_KEY = 2**20


def fetch_key(url: str) -> str:
    # Loading these takes longer than all else that a run with nothing to install does.
    import http.client

    from ansible.module_utils.urls import open_url

    try:
        return str(open_url(url, timeout=30).read(_LARGEST_KEY).decode(errors="replace"))
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise GpugateError(
            f"Cannot fetch the toolkit's key from {url}: {error}. Let the host reach it, set "
            "gpugate_nvidia_toolkit_mirror, or install nvidia-container-toolkit-base yourself."
        ) from error


def main() -> None:
    module = AnsibleModule(ARGUMENT_SPEC, supports_check_mode=True)
    changes = Changes(module.check_mode)
    with failing_clearly(module):
        installation = prepare(
            read_machine(), read_section(ToolkitRequest, module.params["variables"]), fetch_key, changes
        )
    finish(
        module,
        changes,
        package_manager=installation and installation.manager,
        package=installation and installation.package,
    )


if __name__ == "__main__":
    main()
