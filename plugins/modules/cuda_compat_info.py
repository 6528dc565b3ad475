#!/usr/bin/python
# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cuda_compat_info
short_description: Tell whether an image's CUDA works on a driver and card
version_added: 1.0.0
description:
  - Gives two answers. RV(requirement_satisfied) says whether NVIDIA's own check would pass, and RV(verdict) whether
    CUDA will work. They can differ either way, and with CDI nothing runs NVIDIA's check.
  - Each framework and program is weighed separately on each card, and the worst decides. The base image's CUDA counts
    where something loads it, or where there is nothing else.
  - Without O(read_layers) the evidence is the image's history, and the verdict is V(unknown) wherever a step may have
    installed a framework unseen.
  - The host's facts come from its inventory. O(driver_version) or O(cuda_version) replaces the recorded driver, and
    O(brand) or O(compute_capability) the recorded cards. With a driver given, no inventory is needed.
author:
  - gpugate contributors (!UNKNOWN)
extends_documentation_fragment:
  - gpugate.host.attributes.info
  - gpugate.host.registry
options:
  image:
    description:
      - The image, as you would name it to C(docker pull), or with O(repo) to C(docker run).
      - V(docker-archive:PATH) is the output of C(docker save), and V(oci:PATH) an OCI folder. Add V(:TAG) to choose
        one of several images.
    type: str
  require:
    description: In place of O(image), a value of C(NVIDIA_REQUIRE_CUDA).
    type: str
  runtime_cuda:
    description: In place of O(image), the base image's CUDA, such as V("12.6").
    type: raw
  framework_cuda:
    description: In place of O(image), the CUDA that a framework's wheels bundle.
    type: raw
  driver_version:
    description: The driver to ask about, such as V("535.154.05"), or a branch such as V(535).
    type: raw
  cuda_version:
    description:
      - The driver's ceiling, which C(nvidia-smi) prints as C(CUDA Version). It is not the version of C(nvcc).
      - When unset, it is looked up from O(driver_version).
    type: raw
  brand:
    description:
      - The card's C(Product Brand) in C(nvidia-smi -q), such as V(NVIDIA), V(NVIDIA RTX) or V(GeForce), or the name
        that C(NVIDIA_REQUIRE_CUDA) has for it. It is not the product name.
    type: str
  compute_capability:
    description: The card's compute capability, such as V("7.5").
    type: raw
  wsl:
    description: Whether a card that the arguments alone describe is under WSL, where the driver is Windows's.
    type: bool
    default: false
  machine:
    description: The host's processor, such as V(x86_64) or V(arm64), in place of the recorded one.
    type: str
    version_added: 1.1.0
  inventory_path:
    description: The host's recorded inventory.
    type: path
    default: /etc/rediacc/gpu/inventory.json
seealso:
  - module: gpugate.host.image_layers_info
"""

EXAMPLES = r"""
- name: Ask whether an image runs on this host
  gpugate.host.cuda_compat_info:
    image: pytorch/pytorch:2.3.0-cuda12.1-cudnn8-runtime
    read_layers: true
  register: answer
  failed_when: answer is failed or answer.verdict == 'incompatible'

- name: Ask about a CUDA 11.8 base with a CUDA 12.6 wheel, on a Tesla T4 that is yet to be set up
  gpugate.host.cuda_compat_info:
    runtime_cuda: "11.8"
    framework_cuda: "12.6"
    driver_version: "535.154.05"
    brand: NVIDIA
    compute_capability: "7.5"
"""

RETURN = r"""
requirement_satisfied:
  description: Whether NVIDIA's check of C(NVIDIA_REQUIRE_*) passes on every card. Null where a fact is missing.
  returned: success
  type: bool
requirement_error:
  description: What NVIDIA's check would print after C(requirement error), or null.
  returned: success
  type: str
  sample: "unsatisfied condition: cuda<=12"
verdict:
  description:
    - V(native) means that the driver's ceiling covers every copy of CUDA.
    - V(minor_version) means that it works, but without newer PTX or newer driver features.
    - V(forward_compat) means that it works through the image's C(cuda-compat) package.
    - V(ptx_only) means that it has no machine code for the card, only PTX, which starts slowly and can fail.
    - V(gpu_unused) means that it stays on the CPU, as a CPU or ROCm build does, or one that lacks its libraries.
    - V(incompatible) means that the driver, the card or the processor cannot run it.
    - V(unknown) means that the image, the host or the version tables lack a fact.
  returned: success
  type: str
  sample: minor_version
decided_by:
  description: The file in the image that decided the verdict, or null. It needs O(read_layers).
  returned: success
  type: str
  sample: /opt/venv/lib/python3.12/site-packages/torch/lib/libtorch_cuda.so
  version_added: 1.1.0
layers_read:
  description: Whether the verdict comes from the image's files.
  returned: success
  type: bool
  version_added: 1.1.0
suitable:
  description: What would run on every card, as M(gpugate.host.image_layers_info) returns it.
  returned: success
  type: dict
  version_added: 1.1.0
reasons:
  description: Why, in plain words, gravest first.
  returned: success
  type: list
  elements: str
driver_cuda:
  description: The driver's ceiling, or null.
  returned: success
  type: str
  sample: "12.2"
toolkit_cuda:
  description: The release of the host's own C(nvcc), or null. It has no bearing on containers.
  returned: success
  type: str
runtime_cuda:
  description: The newest CUDA that the image uses, or null.
  returned: success
  type: str
  sample: "12.6"
lowest_native_driver:
  description: The lowest driver that runs the image natively. Null where none does, or none is known.
  returned: success
  type: str
  sample: 560.28.03
lowest_driver:
  description:
    - The lowest driver that runs the image at all. Null where none does, or none is known.
    - Where that takes forward compatibility it is a bare branch, and not every later branch works.
  returned: success
  type: str
  sample: 525.60.13
cuda_copies:
  description:
    - Each copy of CUDA that was weighed, as M(gpugate.host.image_layers_info) lists it, with its own C(verdict) on
      the deciding card.
  returned: success
  type: list
  elements: dict
cards:
  description:
    - Each distinct card, with its C(name), C(driver_version), C(brand), C(compute_capability),
      C(requirement_satisfied) and C(verdict).
  returned: success
  type: list
  elements: dict
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.paths import DEFAULT_INVENTORY
from ..module_utils._images.answers import cards_in_question, describe_compatibility, installed_toolkit
from ..module_utils._images.cuda.cards import (
    Supposition,
    read_brand,
    read_capability,
    read_cuda,
    read_driver,
    read_machine,
)
from ..module_utils._images.examine import SOURCE_ARGUMENTS, SOURCE_REQUIRED_TOGETHER, examine_named_image
from ..module_utils._images.history.evidence import described_contents
from ..module_utils._module import failing_clearly

# Versions are raw so that an unquoted 12.10, which arrives as 12.1, can be told from text.
ARGUMENT_SPEC: dict[str, dict[str, Any]] = {
    "image": {"type": "str"},
    "require": {"type": "str"},
    "runtime_cuda": {"type": "raw"},
    "framework_cuda": {"type": "raw"},
    "driver_version": {"type": "raw"},
    "cuda_version": {"type": "raw"},
    "brand": {"type": "str"},
    "compute_capability": {"type": "raw"},
    "wsl": {"type": "bool", "default": False},
    "machine": {"type": "str"},
    "inventory_path": {"type": "path", "default": str(DEFAULT_INVENTORY)},
    **SOURCE_ARGUMENTS,
}
_DESCRIPTIONS = ("require", "runtime_cuda", "framework_cuda")


def _answer(params: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    supposition = Supposition(
        driver=read_driver("driver_version", params["driver_version"]),
        ceiling=read_cuda("cuda_version", params["cuda_version"]),
        brand=read_brand("brand", params["brand"]),
        capability=read_capability("compute_capability", params["compute_capability"]),
    )
    cards = cards_in_question(
        Path(params["inventory_path"]), supposition, params["wsl"], read_machine(params["machine"])
    )
    if params["image"] is None:
        runtime = read_cuda("runtime_cuda", params["runtime_cuda"])
        contents = described_contents(params["require"], runtime, read_cuda("framework_cuda", params["framework_cuda"]))
    else:
        contents = examine_named_image(params, cards, check_mode).contents
    return describe_compatibility(contents, cards, installed_toolkit())


def main() -> None:
    module = AnsibleModule(
        ARGUMENT_SPEC,
        supports_check_mode=True,
        required_one_of=[("image", *_DESCRIPTIONS)],
        mutually_exclusive=[("image", name) for name in _DESCRIPTIONS],
        required_together=SOURCE_REQUIRED_TOGETHER,
    )
    with failing_clearly(module):
        module.exit_json(changed=False, **_answer(module.params, module.check_mode))


if __name__ == "__main__":
    main()
