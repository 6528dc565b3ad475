"""What the gate leaves alone in the engine's answers."""

import copy

from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.views import container_as_requested
from support.gate import gate_settings


def test_what_the_gate_did_not_rewrite_is_shown_as_the_engine_has_it():
    ports = {"80/tcp": [{"HostIp": "0.0.0.0", "HostPort": "8000"}], "81/tcp": None}
    container = {
        "HostConfig": {
            "Mounts": [{"Type": "volume", "Source": "cache", "Target": "/c"}, {"Type": "tmpfs", "Target": "/t"}],
            "PortBindings": ports,
        },
        "Mounts": [{"Type": "volume", "Name": "cache", "Driver": "local", "Destination": "/c", "RW": True}],
        "NetworkSettings": {"Ports": ports},
    }
    assert container_as_requested(copy.deepcopy(container), gate_settings()) == container
