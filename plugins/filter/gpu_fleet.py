# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: gpu_fleet
short_description: Collect the NVIDIA cards of many hosts
version_added: 1.0.0
description:
  - Reads each host's recorded inventory, and can suppose another driver on all of them.
  - A host whose inventory is missing, damaged or out of reach gets a C(problem) and does not fail the filter.
author: [gpugate contributors]
options:
  _input:
    description: Each host's name, with its registered result of M(ansible.builtin.slurp) on the inventory.
    type: dict
    required: true
  driver:
    description:
      - The driver to suppose on every host.
      - Where no host has a card, or O(brand) or O(compute_capability) is given, an entry C(driver X) is added.
    type: raw
  cuda_version:
    description: That driver's ceiling, which is needed only where the tables lack its branch.
    type: raw
  brand:
    description: The brand of that entry's card.
    type: str
  compute_capability:
    description: The compute capability of that entry's card.
    type: raw
"""

EXAMPLES = r"""
- name: Suppose one GeForce card on driver 570
  ansible.builtin.set_fact:
    fleet: "{{ {} | gpugate.host.gpu_fleet(driver='570.26', brand='GeForce') }}"
"""

RETURN = r"""
_value:
  description: Each host's name, with C(gpus), C(platform) and C(machine) as in an inventory, and C(problem) or null.
  type: dict
"""

from collections.abc import Callable, Mapping
from typing import Any

from ansible.errors import AnsibleFilterError

from ..module_utils._base.errors import GpugateError
from ..module_utils._images.cuda.cards import Supposition, read_brand, read_capability, read_cuda, read_driver
from ..module_utils._images.report import build_fleet


def gpu_fleet(
    slurped: Mapping[str, Mapping[str, Any]],
    driver: object = None,
    cuda_version: object = None,
    brand: object = None,
    compute_capability: object = None,
) -> dict[str, dict[str, Any]]:
    try:
        supposition = Supposition(
            driver=read_driver("The driver", driver),
            ceiling=read_cuda("The CUDA version", cuda_version),
            brand=read_brand("The brand", brand),
            capability=read_capability("The compute capability", compute_capability),
        )
    except GpugateError as error:
        raise AnsibleFilterError(str(error)) from None
    if supposition != Supposition() and not supposition.driver:
        raise AnsibleFilterError("A brand, compute capability or CUDA version goes with a driver. Give the driver too.")
    return build_fleet(slurped, supposition)


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"gpu_fleet": gpu_fleet}
