# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  read_layers:
    description:
      - Whether to read the image's files, which makes the answer exact. Each layer is streamed once and not stored.
      - Layers in zstd need the program C(zstd).
    type: bool
    default: false
    version_added: 1.1.0
  repo:
    description: Take the image from this repo's own daemon on the host. The task must run as a member, or as root.
    type: str
    version_added: 1.1.0
  cache_dir:
    description:
      - Where what was found in each layer is kept, by digest. It may be deleted at any time. V("") keeps nothing.
      - Writing there is not reported as a change, and check mode only reads it.
    type: path
    default: ~/.cache/gpugate/layers
    version_added: 1.1.0
  progress_file:
    description:
      - A file that gets a line every five seconds of a long read, for C(tail -f).
      - Where it is unset and the task runs on the controller, Ansible shows those lines itself.
    type: path
    version_added: 1.1.0
  platform:
    description:
      - The image to take from a multi-platform index, as C(os/architecture) or C(os/architecture/variant).
      - When unset, it is that of the hosts' processors if they agree, and else V(linux/amd64).
    type: str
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
  - Without O(read_layers) only the manifest and the config are read. All that a registry sends is checked against its
    digest. Nothing in an image is ever executed.
  - Credentials go to the registry and to the token service that it names. They never follow a redirect to another host.
  - A busy registry (429) is asked up to three more times, unless it wants a wait of more than 20 seconds.
"""
