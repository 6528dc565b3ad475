#!/usr/bin/python
# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: validate
short_description: Internal. Check a host's gpugate variables without contacting it
version_added: 1.0.0
description:
  - Reads every C(gpugate_*) variable of the host, on the controller, and fails with all of its mistakes, each on
    a line of its own and with its place. A misspelt variable name is a mistake too.
  - Warns about what is accepted but probably not meant, such as a loan that has ended.
  - Whether users and devices exist is for M(gpugate.host.preflight) and M(gpugate.host.cdi_grant) to say.
author:
  - gpugate contributors (!UNKNOWN)
extends_documentation_fragment:
  - gpugate.host.attributes.info
  - gpugate.host.attributes.internal
options:
  conflicts:
    description:
      - Also fail where the names alone show that an exclusive grant conflicts with another.
      - Turn it off before M(gpugate.host.cdi_grant), which finds every conflict and names the card. A host that
        fails for another reason is still told of them.
    type: bool
    default: true
  playbook:
    description:
      - The playbook that is about to run. A mistake in a variable that only other playbooks read is then a warning,
        so that it cannot hold up a revocation.
    type: str
    choices: [all, site, grants, driver]
    default: all
    version_added: 1.1.0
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
warnings:
  description: What is accepted but probably not meant, each with its host and place.
  returned: when there are any
  type: list
  elements: str
  version_added: 1.1.0
"""
