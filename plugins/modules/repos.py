#!/usr/bin/python
# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: repos
short_description: Internal. Give each repo a workspace, a Docker daemon and a gate
version_added: 1.0.0
description:
  - Reconciles all of a host's repos in one call. A repo that is not listed has its containers, daemon and gate
    stopped, and keeps its data.
  - Grants are for M(gpugate.host.cdi_grant). The programs must be there already; the role C(gpugate.host.gate) ships
    them and then calls this module.
  - The machine's own Docker is never configured or restarted.
author:
  - gpugate contributors (!UNKNOWN)
extends_documentation_fragment:
  - gpugate.host.attributes
  - gpugate.host.attributes.internal
  - gpugate.host.repos
  - gpugate.host.repos.places
options:
  state:
    description: V(absent) stops every repo, and removes gpugate's units, rules, sockets and programs.
    type: str
    choices: [present, absent]
    default: present
  inventory_path:
    description: Where the inventory is recorded. When not given, V(/etc/rediacc/gpu/inventory.json).
    type: str
  cuda_check:
    description: What to do about an image that does not suit the driver. V(off), V(refuse), or by default V(warn).
    type: raw
  host_shells:
    description: V(deny) keeps members' own processes from opening a card. By default V(report).
    type: raw
    version_added: 1.1.0
  dns:
    description: A list of the repos' resolvers. When not given, they follow the host's.
    type: raw
  host_ports:
    description: A list of the ports, or ranges, on the host itself that repos may connect to, besides DNS.
    type: raw
  shared_ports:
    description: The ports, or ranges, that any repo may publish while they are free.
    type: raw
    version_added: 1.1.0
  stock_flags:
    description: What the gates do with C(--gpus) and the like. V(translate), or by default V(refuse).
    type: raw
    version_added: 1.1.0
  registry_mirrors:
    description: A list of the URLs of Docker Hub mirrors.
    type: raw
  insecure_registries:
    description: A list of the registries that may be used without TLS.
    type: raw
  address_pools:
    description: A list of the networks from which each repo's Docker networks take a /24.
    type: raw
    version_added: 1.1.0
  mtu:
    description: The MTU of the repos' links and Docker networks.
    type: raw
    version_added: 1.1.0
  image_store:
    description: The image store of repos that have no data yet. V(classic), V(containerd), or by default V(auto).
    type: raw
    version_added: 1.1.0
  proxy:
    description: The proxies through which the daemons pull and push.
    type: dict
    suboptions:
      http:
        description: The URL of the proxy for plain HTTP.
        type: str
      https:
        description: The URL of the proxy for HTTPS.
        type: str
      no_proxy:
        description: The hosts to reach directly, as a list or separated by commas.
        type: raw
  build_proxy:
    description: The proxies that the steps of builds get, unless a build sets its own.
    type: dict
    version_added: 1.1.0
    suboptions:
      http:
        description: The URL of the proxy for plain HTTP.
        type: str
      https:
        description: The URL of the proxy for HTTPS.
        type: str
      no_proxy:
        description: The hosts to reach directly, as a list or separated by commas.
        type: raw
  registry_ca:
    description: The PEM text of the CAs that the daemons trust besides the host's, or a list of such texts.
    type: raw
    version_added: 1.1.0
  default_shm_size:
    description: The size of a container's C(/dev/shm) unless it asks for another, like V(8G).
    type: raw
    version_added: 1.1.0
  default_ulimits:
    description: A container's ulimits unless it asks for others. Each name maps to a number, or to C(soft) and C(hard).
    type: raw
    version_added: 1.1.0
  default_socket:
    description: Whether an account that is in exactly one repo gets C(DOCKER_HOST) at login. By default V(false).
    type: raw
    version_added: 1.1.0
  metrics_file:
    description: A file ending in C(.prom) to which Prometheus metrics are written every minute.
    type: str
  purge_repos:
    description: A list of removed repos whose data is to be deleted.
    type: raw
  purge:
    description: With O(state=absent), also delete every repo's data, the grant store and the audit log.
    type: bool
    default: false
  allow_reload:
    description: Reload systemd even when that cuts a container off its GPU. See M(gpugate.host.reload_guard).
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Set up two repos
  gpugate.host.repos:
    repos:
      - name: gpu-a
        ports: 8100-8199
        limits: {memory: 64G, cpus: 16}
      - name: gpu-a-dev
        fork_of: gpu-a
"""

RETURN = r"""
actions:
  description: What was done, or in check mode would be.
  returned: success
  type: list
  elements: str
  sample: [create the group gpugate-gpu-a, reload systemd]
revision:
  description:
    - A digest of the repos as they are now set up, or V(null) with O(state=absent).
    - Pass it to M(gpugate.host.cdi_grant) as O(gpugate.host.cdi_grant#module:repos_revision).
  returned: success
  type: str
  version_added: 1.1.0
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._declare.settings import read_declaration, read_settings
from ..module_utils._migrate.stamp import stamp_host
from ..module_utils._module import failing_clearly, finish
from ..module_utils._repos.converge import converge
from ..module_utils._repos.removal import uninstall

PROXY_OPTIONS = {
    "http": {"type": "str", "no_log": True},
    "https": {"type": "str", "no_log": True},
    "no_proxy": {"type": "raw"},
}
ARGUMENT_SPEC = {
    "repos": {"type": "raw"},
    "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
    "data_root": {"type": "str"},
    "network": {"type": "str"},
    "inventory_path": {"type": "str"},
    "cuda_check": {"type": "raw"},
    "host_shells": {"type": "raw"},
    "dns": {"type": "raw"},
    "host_ports": {"type": "raw"},
    "shared_ports": {"type": "raw"},
    "stock_flags": {"type": "raw"},
    "registry_mirrors": {"type": "raw"},
    "insecure_registries": {"type": "raw"},
    "address_pools": {"type": "raw"},
    "mtu": {"type": "raw"},
    "image_store": {"type": "raw"},
    "proxy": {"type": "dict", "options": PROXY_OPTIONS},
    "build_proxy": {"type": "dict", "options": PROXY_OPTIONS},
    "registry_ca": {"type": "raw"},
    "default_shm_size": {"type": "raw"},
    "default_ulimits": {"type": "raw"},
    "default_socket": {"type": "raw"},
    "metrics_file": {"type": "str"},
    "purge_repos": {"type": "raw"},
    "purge": {"type": "bool", "default": False},
    "allow_untested": {"type": "bool", "default": False},
    "allow_reload": {"type": "bool", "default": False},
}


def main() -> None:
    module = AnsibleModule(ARGUMENT_SPEC, required_if=[("state", "present", ["repos"])], supports_check_mode=True)
    with failing_clearly(module):
        if module.params["state"] == "absent":
            changes, revision = uninstall(read_settings(module.params), module.params["purge"], module.check_mode), None
        else:
            changes, revision = converge(*read_declaration(module.params), module.check_mode)
            stamp_host(changes)
    finish(module, changes, revision=revision)


if __name__ == "__main__":
    main()
