# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: shipment
short_description: Internal. Make the files that a host lacks
version_added: 2.0.0
description:
  - This lookup serves the collection's own roles, and may change in any release.
  - Makes the named files on the controller, and lists those that differ from the host's for M(ansible.builtin.copy).
    The same sources always give the same bytes.
author: [gpugate contributors]
requirements:
  - h11 0.16
options:
  _terms:
    description: Any of V(gate), V(agent), V(refresher) and V(shared-directories).
    required: true
  on_host:
    description: The C(files) that M(gpugate.host.release) returned.
    type: dict
    required: true
  folders:
    description: What V(shared-directories) is to list.
    type: raw
"""

EXAMPLES = r"""
- name: Ship the gate
  ansible.builtin.copy:
    src: "{{ item.src }}"
    dest: "{{ item.folder }}/"
    mode: "0644"
  loop: "{{ query('gpugate.host.shipment', 'gate', on_host=found.release.files) }}"
"""

RETURN = r"""
_list:
  description: Each file's C(folder) on the host, and its C(src) on the controller, which lasts until the run ends.
  type: list
  elements: dict
"""

import hashlib
import os
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.errors import AnsibleLookupError
from ansible.plugins.lookup import LookupBase

from ..module_utils._base import paths
from ..module_utils._base.errors import GpugateError
from ..module_utils._base.files import HEADER
from ..module_utils._declare.folders import socket_folders
from ..plugin_utils.zipapp import build


class LookupModule(LookupBase):  # type: ignore[misc,unused-ignore]
    def run(self, terms: list[str], variables: dict[str, Any] | None = None, **kwargs: Any) -> list[dict[str, str]]:
        self.set_options(var_options=variables, direct=kwargs)
        try:
            files = dict(map(self._make, terms))
        except GpugateError as error:
            raise AnsibleLookupError(str(error)) from None
        digests = {path: hashlib.sha256(content).hexdigest() for path, content in files.items()}
        return [
            {"src": _kept(path.name, digest, files[path]), "folder": str(path.parent)}
            for path, digest in digests.items()
            if self.get_option("on_host").get(str(path)) != digest
        ]

    def _make(self, name: str) -> tuple[Path, bytes]:
        if name == paths.SHARED_DIRECTORIES.name:
            lines = ("# format: 1", *socket_folders(self.get_option("folders")))
            return paths.SHARED_DIRECTORIES, (HEADER + "".join(f"{line}\n" for line in lines)).encode()
        return paths.PROGRAM_DIR / f"{name}.pyz", build(name)


def _kept(name: str, digest: str, content: bytes) -> str:
    """The workers of several hosts write the same file at once."""
    file = Path(vars(constants)["DEFAULT_LOCAL_TMP"], digest, name)
    file.parent.mkdir(exist_ok=True)
    aside = file.with_name(str(os.getpid()))
    aside.write_bytes(content)
    return str(aside.replace(file))
