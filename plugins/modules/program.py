#!/usr/bin/python
# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: program
short_description: Build one of gpugate's host programs and copy it to the host
version_added: 1.0.0
description:
  - Packs the program's sources into one Python zip application on the controller, and copies it to
    C(/usr/local/lib/gpugate). The same sources always give the same file.
  - The file and its folder belong to root, and every account can read them. A wrong owner or mode is mended.
  - Nothing is restarted here. M(gpugate.host.repos) puts a new program into service.
author:
  - gpugate contributors (!UNKNOWN)
requirements:
  - h11 0.16 on the controller
extends_documentation_fragment:
  - gpugate.host.attributes
options:
  name:
    description: The program.
    type: str
    required: true
    choices:
      agent: The warden, the helpers of each repo's daemon, and the C(gpugate) command.
      gate: The Docker API gate.
      refresher: What fits the CDI specs to the hardware at boot.
"""

EXAMPLES = r"""
- name: Ship the gate
  gpugate.host.program:
    name: gate
"""

RETURN = r"""
checksum:
  description: The SHA-1 of the program.
  returned: success, except when check mode predicts a change
  type: str
"""
