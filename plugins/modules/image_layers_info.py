#!/usr/bin/python
# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: image_layers_info
short_description: Tell why an image is large, without pulling it
version_added: 1.0.0
description:
  - Pairs each layer's compressed size with the build step that made it, lists the copies of CUDA and cuDNN that the
    image shows, and ranks the ways to slim it.
  - The evidence is the image's environment, labels and history. These do not show what a script, a requirements
    file or a dependency installs, so there may be more copies than are listed.
author:
  - gpugate contributors (!UNKNOWN)
extends_documentation_fragment:
  - gpugate.host.attributes.info
  - gpugate.host.registry
options:
  image:
    description: The image, as you would name it to C(docker pull).
    type: str
    required: true
  inventories:
    description:
      - The inventories of the hosts that must run the image, as M(gpugate.host.gpu_inventory) returns them.
      - Advice names a CUDA release only if every NVIDIA card in them runs it. Without any, it names none.
    type: list
    elements: dict
    default: []
seealso:
  - module: gpugate.host.cuda_compat_info
"""

EXAMPLES = r"""
- name: Read an image's layers
  gpugate.host.image_layers_info:
    image: pytorch/pytorch:2.3.0-cuda12.1-cudnn8-devel
  register: layers

- name: Show the ways to slim it
  ansible.builtin.debug:
    msg: "{{ layers.advice | map(attribute='text') }}"
"""

RETURN = r"""
image:
  description: The reference in full.
  returned: success
  type: str
  sample: docker.io/library/ubuntu:latest
digest:
  description: The digest of the manifest that was read.
  returned: success
  type: str
platform:
  description: The image's platform.
  returned: success
  type: str
  sample: linux/amd64
size:
  description: The bytes that a pull downloads. A repeated layer counts once.
  returned: success
  type: int
layers:
  description: The layers, oldest first.
  returned: success
  type: list
  elements: dict
  contains:
    digest:
      description: The layer's digest.
      type: str
    size:
      description: Its compressed size in bytes.
      type: int
    step:
      description: The place of its entry in the history, from 0. Null where the history does not match the layers.
      type: int
    created_by:
      description: That entry, without the builder's wrapping and with secrets masked, or null.
      type: str
cuda_copies:
  description: Each copy of CUDA and cuDNN that the evidence shows.
  returned: success
  type: list
  elements: dict
  contains:
    library:
      description: V(CUDA) or V(cuDNN).
      type: str
    version:
      description: As much of the version as is known, or null.
      type: str
    source:
      description: V(base), V(apt), V(dnf), V(runfile), V(conda), V(pip), or V(copied) from another build stage.
      type: str
    framework:
      description: The framework that brings it, or null.
      type: str
    certainty:
      description: V(stated) where the image names it, V(inferred) where it follows from something else.
      type: str
    evidence:
      description: What shows it.
      type: str
    steps:
      description: The steps that install it.
      type: list
      elements: int
    removed:
      description: Whether a later step replaces or removes it. It still fills its layer.
      type: bool
cuda_requirements:
  description: What the image asks of a driver.
  returned: success
  type: dict
  contains:
    expressions:
      description: The values of C(NVIDIA_REQUIRE_*).
      type: list
      elements: str
    disabled:
      description: Whether the image sets C(NVIDIA_DISABLE_REQUIRE).
      type: bool
    compat:
      description: The release of its C(cuda-compat) package, or null.
      type: str
    compat_branches:
      description: The driver branches that this package is known to take.
      type: list
      elements: int
advice:
  description: The ways to slim the image, largest saving first. Those under 20 MB are left out.
  returned: success
  type: list
  elements: dict
  contains:
    kind:
      description:
        - V(runtime_base), V(unused_base_cuda), V(unused_base_cudnn), V(mixed_cuda_builds), V(replaced_copy) or
          V(cache).
      type: str
    text:
      description: What to do.
      type: str
    saves_at_most:
      description: The compressed bytes of the layers concerned, or null. Savings overlap, so do not add them up.
      type: int
    steps:
      description: The steps concerned.
      type: list
      elements: int
    cuda:
      description: The CUDA release that it advises, or null.
      type: str
notes:
  description: What limits the answer, and what else deserves a look.
  returned: success
  type: list
  elements: str
"""

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._images.fleet import cards_of
from ..module_utils._images.layers_info import describe_layers
from ..module_utils._images.registry.options import REGISTRY_ARGUMENTS, REGISTRY_REQUIRED_TOGETHER, fetch_named_image
from ..module_utils._module import failing_clearly

ARGUMENT_SPEC: dict[str, dict[str, Any]] = {
    "image": {"type": "str", "required": True},
    "inventories": {"type": "list", "elements": "dict", "default": []},
    **REGISTRY_ARGUMENTS,
}


def main() -> None:
    module = AnsibleModule(ARGUMENT_SPEC, supports_check_mode=True, required_together=REGISTRY_REQUIRED_TOGETHER)
    with failing_clearly(module):
        cards = cards_of(module.params["inventories"])
        module.exit_json(changed=False, **describe_layers(fetch_named_image(module.params), cards))


if __name__ == "__main__":
    main()
