#!/usr/bin/python
# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: image_layers_info
short_description: Tell why an image is large
version_added: 1.0.0
description:
  - Pairs each layer's compressed size with the build step that made it, lists the copies of CUDA and cuDNN that the
    image shows, and ranks the ways to slim it.
  - With O(read_layers) the evidence is the image's files, and each saving is counted in bytes.
  - Without it the evidence is the image's environment, labels and history. These do not show what a script, a
    requirements file or a dependency installs, so there may be more copies than are listed.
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
    read_layers: true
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
  description: The digest of the manifest that was read. For an image in a daemon or from C(docker save), its ID.
  returned: success
  type: str
platform:
  description: The image's platform.
  returned: success
  type: str
  sample: linux/amd64
size:
  description: The bytes of the layers as they are stored, which is what a pull downloads. A repeated layer counts once.
  returned: success
  type: int
unpacked_size:
  description: The bytes of the files in all layers. Null without O(read_layers).
  returned: success
  type: int
  version_added: 1.1.0
layers_read:
  description: Whether the answer comes from the image's files.
  returned: success
  type: bool
  version_added: 1.1.0
layers:
  description: The layers, oldest first.
  returned: success
  type: list
  elements: dict
  contains:
    digest:
      description: The layer's digest. Null for an image in a daemon, without O(read_layers).
      type: str
    size:
      description: Its size in bytes as it is stored, which in a registry is compressed.
      type: int
    unpacked_size:
      description: The bytes of its files. Null without O(read_layers).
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
      description:
        - V(base), V(apt), V(dnf), V(runfile), V(conda), V(pip), V(copied) from another build stage, or V(program)
          for a package or a binary that is no framework.
      type: str
    framework:
      description: The framework that brings it, or null.
      type: str
    framework_version:
      description: That framework's release, or null.
      type: str
    file:
      description: The file that shows it, or null.
      type: str
    kernels:
      description:
        - The GPU code that goes with it, or null. It has the C(file), its C(ptx_isa), and in C(fatbins) each set of
          C(targets) with its C(count).
      type: dict
    unused:
      description: Why it has no say in the verdict, or null where it has.
      type: str
    loaded_by:
      description: The programs whose files show that they load it. It needs O(read_layers).
      type: list
      elements: str
      version_added: 2.0.0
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
gpu_code:
  description: What else a verdict needs.
  returned: success
  type: dict
  version_added: 1.1.0
  contains:
    unseen:
      description: How the build may have added GPU code that its history does not show.
      type: list
      elements: str
    doubts:
      description: What cannot be told of the GPU code that was seen. Each makes the verdict V(unknown) at best.
      type: list
      elements: str
      version_added: 2.0.0
    idle:
      description: Programs that stay on the CPU, each with its C(reason), C(cure), C(file) and C(meant_for_gpu).
      type: list
      elements: dict
    rocm:
      description: Builds for AMD cards, each with its C(framework), C(targets) and C(file).
      type: list
      elements: dict
    extensions:
      description: GPU code that a framework can do without, each as in RV(cuda_copies[].kernels).
      type: list
      elements: dict
    own_driver:
      description: A libcuda that the image puts before the host's, with its C(release) and C(named_by), or null.
      type: dict
    other_architectures:
      description: The processors for which the same name has an image.
      type: list
      elements: str
suitable:
  description: What would run on every NVIDIA card of O(inventories). Each value is null where nothing is known to.
  returned: success
  type: dict
  version_added: 1.1.0
  contains:
    base_cuda:
      description: The newest CUDA that they all run natively.
      type: str
    pytorch_index:
      description: The wheel index with the newest PyTorch that they all run.
      type: str
    pytorch_releases:
      description: The releases in that index that do.
      type: str
      sample: 2.6 to 2.14
advice:
  description: The ways to slim the image, largest saving first. Those under 20 MB are left out.
  returned: success
  type: list
  elements: dict
  contains:
    kind:
      description:
        - V(runtime_base), V(unused_base_cuda), V(unused_base_cudnn), V(mixed_cuda_builds), V(replaced_copy),
          V(cache), V(overwritten), V(deleted), V(duplicate), V(static_libraries), V(model_weights) or V(build_context).
      type: str
    text:
      description: What to do.
      type: str
    saves:
      description: The unpacked bytes that it saves, or null. It needs O(read_layers). These savings add up.
      type: int
    paths:
      description: The largest of the files concerned. It needs O(read_layers).
      type: list
      elements: str
    saves_at_most:
      description:
        - The stored bytes of the layers concerned, or null. These savings overlap, so do not add them up.
        - With O(read_layers), about the stored bytes of the files concerned.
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

from ..module_utils._images.answers import describe_layers
from ..module_utils._images.cuda.cards import cards_of
from ..module_utils._images.examine import SOURCE_ARGUMENTS, SOURCE_REQUIRED_TOGETHER, examine_named_image
from ..module_utils._module import failing_clearly

ARGUMENT_SPEC: dict[str, dict[str, Any]] = {
    "image": {"type": "str", "required": True},
    "inventories": {"type": "list", "elements": "dict", "default": []},
    **SOURCE_ARGUMENTS,
}


def main() -> None:
    module = AnsibleModule(ARGUMENT_SPEC, supports_check_mode=True, required_together=SOURCE_REQUIRED_TOGETHER)
    with failing_clearly(module):
        cards = cards_of(module.params["inventories"])
        examined = examine_named_image(module.params, cards, module.check_mode)
        module.exit_json(changed=False, **describe_layers(examined, cards))


if __name__ == "__main__":
    main()
