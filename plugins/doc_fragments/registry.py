# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  platform:
    description: The image to take from a multi-platform index, as C(os/architecture) or C(os/architecture/variant).
    type: str
    default: linux/amd64
  tls:
    description:
      - V(true) insists on HTTPS, and V(false) uses plain HTTP.
      - When unset, HTTPS is used, and only a registry on loopback may answer in plain HTTP instead.
    type: bool
  validate_certs:
    description: Whether to verify the registry's certificate.
    type: bool
    default: true
  ca_path:
    description:
      - A PEM file of authorities to trust besides the system's.
      - When unset, Docker's C(/etc/docker/certs.d/REGISTRY/*.crt) are trusted.
    type: path
  username:
    description:
      - The account to log in with, if the registry asks.
      - When unset, Docker's stored credentials are used, in Docker's order. That is E(DOCKER_AUTH_CONFIG), then
        the credential helper or the entry in C(config.json), which is in E(DOCKER_CONFIG) or C(~/.docker).
    type: str
  password:
    description: The password or access token of O(username).
    type: str
  timeout:
    description: How many seconds to wait for each reply.
    type: int
    default: 30
notes:
  - Only the manifest and the config are read, never a layer, and both are checked against their digests.
  - Credentials go to the registry and to the token service that it names. They never follow a redirect to another host.
  - A busy registry (429) is asked up to three more times, unless it wants a wait of more than 20 seconds.
"""
