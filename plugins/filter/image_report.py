# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: image_report
short_description: Judge many images for many hosts, and lay the answers out
version_added: 1.0.0
description:
  - Gives the verdicts of M(gpugate.host.cuda_compat_info) for every image and host, without reading an image again.
author: [gpugate contributors]
positional: fleet
options:
  _input:
    description: Registered results of M(gpugate.host.image_layers_info), failed ones included.
    type: list
    elements: dict
    required: true
  fleet:
    description: The hosts, from P(gpugate.host.gpu_fleet#filter).
    type: dict
    required: true
"""

EXAMPLES = r"""
- name: Read an image
  gpugate.host.image_layers_info:
    image: pytorch/pytorch:2.3.0-cuda12.1-cudnn8-runtime
  register: layers

- name: Report on it for driver 535
  ansible.builtin.debug:
    msg: "{{ ([layers] | gpugate.host.image_report({} | gpugate.host.gpu_fleet(driver=535))).text }}"
"""

RETURN = r"""
_value:
  description: The report.
  type: dict
  contains:
    text:
      description: A table of verdicts, then each image's reasons, largest layers, copies of CUDA and advice.
      type: str
    document:
      description: The same for a program, as C(gpugate_images_json) gets it.
      type: dict
      version_added: 1.1.0
    findings:
      description:
        - The same in brief, each with a C(text) and a C(kind), which is a verdict, V(unread_image), V(unread_host) or
          V(no_host).
      type: list
      elements: dict
"""

from collections.abc import Callable
from typing import Any

from ..module_utils._images.report import build_report


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"image_report": build_report}
