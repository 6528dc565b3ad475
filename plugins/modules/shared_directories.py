#!/usr/bin/python
# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: shared_directories
short_description: List the folders that the warden shows to every repo's daemon
version_added: 1.1.0
description:
  - Writes C(/etc/gpugate/shared-directories). The warden binds each listed folder into every running daemon,
    read-only, whenever it appears or is made anew.
  - The role C(gpugate.host.persistenced) calls this with the folders of NVIDIA's daemons.
author:
  - gpugate contributors (!UNKNOWN)
extends_documentation_fragment:
  - gpugate.host.attributes
options:
  directories:
    description: Absolute paths, at least two levels deep, made of letters, digits, C(_), C(.) and C(-).
    type: list
    elements: str
    required: true
"""

EXAMPLES = r"""
- name: Show the persistence daemon's socket
  gpugate.host.shared_directories:
    directories: [/run/nvidia-persistenced]
"""

RETURN = r""" # """
