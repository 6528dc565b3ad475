"""What the gate reads of its settings, and what it leaves alone in the engine's answers."""

import copy
import json

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.settings import parse_settings
from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.views import container_as_requested
from support.gate import gate_json


def test_settings_read_back_as_they_were_written():
    document = gate_json(former_workspaces=["/old/alpha/workspace"])
    document |= {"more_ports": [[9000, 9000]], "shared_ports": [[1024, 32767]], "translates": True}
    written = json.loads(json.dumps(parse_settings(document).to_document()))
    assert {key: written[key] for key in document} == document


@pytest.mark.parametrize("document", [[], gate_json(users=[0]), gate_json(read_only_paths="/data")])
def test_settings_of_the_wrong_type_are_not_understood(document):
    with pytest.raises(ValueError, match="wrong type"):
        parse_settings(document)


def test_settings_that_lack_a_key_are_not_understood():
    with pytest.raises(ValueError, match="it lacks 'repo'"):
        parse_settings({key: value for key, value in gate_json().items() if key != "repo"})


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
    assert container_as_requested(copy.deepcopy(container), parse_settings(gate_json())) == container
