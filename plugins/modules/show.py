#!/usr/bin/python
# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: show
short_description: Print a report as it is
version_added: 1.1.0
description:
  - Prints text on the controller. Under the default settings, M(ansible.builtin.debug) would make one line of it.
author:
  - gpugate contributors (!UNKNOWN)
extends_documentation_fragment:
  - gpugate.host.attributes.info
options:
  text:
    description: The text.
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Show a table
  gpugate.host.show:
    text: |
      REPO   CARDS
      gpu-a  2
"""

RETURN = r"""
text:
  description: The same text, for callbacks that record results.
  returned: success
  type: str
"""
