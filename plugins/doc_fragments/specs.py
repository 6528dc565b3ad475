# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  nvidia:
    description:
      - Whether gpugate looks after NVIDIA's spec. One of V(auto), V(true) and V(false).
      - V(auto) means where there is an NVIDIA GPU. With V(false), an existing spec is left alone.
    type: raw
    default: auto
  dri_kind:
    description: The CDI kind under which each render node is published.
    type: str
    default: rediacc.io/dri
  amd_kind:
    description: The CDI kind under which AMD cards are published.
    type: str
    default: rediacc.io/amd
"""

    STATE = r"""
options:
  state:
    description: With V(absent), remove what gpugate added. NVIDIA's spec and toolkit stay.
    type: str
    choices: [present, absent]
    default: present
"""
