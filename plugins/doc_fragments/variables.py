# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  variables:
    description:
      - The role's variables without their prefix, as P(gpugate.host.variables#lookup) collects them.
      - One that is left out has its default.
    type: dict
    default: {}
"""

    SECRETS = r"""
options:
  secrets:
    description: The texts in O(variables) that no log or result may show.
    type: list
    elements: str
"""

    FLEET = r"""
options:
  fleet:
    description: The other hosts, as P(gpugate.host.fleet#lookup) lists them. Without it, the host keeps its list.
    type: dict
"""

    STATE = r"""
options:
  state:
    description: With V(absent), remove what gpugate added.
    type: str
    choices: [present, absent]
    default: present
"""
