#!/usr/bin/python
# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: validate
short_description: Check a host's gpugate variables without contacting it
version_added: 1.0.0
description:
  - Reads every C(gpugate_*) variable of the host, on the controller, and fails with the place of the first mistake.
    A misspelt variable name is a mistake too.
  - Whether users and devices exist is for M(gpugate.host.preflight) and M(gpugate.host.cdi_grant) to say.
author:
  - gpugate contributors (!UNKNOWN)
extends_documentation_fragment:
  - gpugate.host.attributes.info
options:
  conflicts:
    description:
      - Also fail where the names alone show that an exclusive grant conflicts with another.
      - Turn it off before M(gpugate.host.cdi_grant), which finds every conflict and names the card.
    type: bool
    default: true
"""

EXAMPLES = r"""
- name: Check the declaration
  gpugate.host.validate:
  vars:
    gpugate_repos:
      - name: gpu-a
        grants: [nvidia.com/gpu=0]
"""

RETURN = r"""
repos:
  description: C(gpugate_repos) as it was understood, with every key spelt out.
  returned: success
  type: list
  elements: dict
"""
