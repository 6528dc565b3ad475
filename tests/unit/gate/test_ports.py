"""Lists of ports, -P and shared ports, as the gate judges them."""

import json

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from support.gate import http_response

PORTS = {"ports": [[8000, 8099], [11434, 11434]], "shared_ports": [[1024, 9999]], "others_ports": [[8200, 8299]]}


@pytest.fixture
def rig(rig):
    rig.configure(**PORTS)
    rig.engine.scripts["/create"] = http_response({"Id": "c1", "Warnings": ["Published ports are discarded"]}, 201)
    rig.engine.scripts["/i/json"] = http_response(
        {"Config": {"ExposedPorts": {"80/tcp": {}, "9/sctp": {}, "53/udp": {}}}}
    )
    return rig


def create(rig, host_config, **config):
    return rig.call("POST", "/containers/create", {"Image": "i", "HostConfig": host_config, **config})


def publishing(port, **more):
    return {"PortBindings": {"80/tcp": [{"HostPort": port}]}, **more}


def forwarded(rig):
    host_config = json.loads(rig.engine.seen[-1].body)["HostConfig"]
    assert "PublishAllPorts" not in host_config
    return {port: binding["HostPort"] for port, (binding,) in host_config["PortBindings"].items()}


@pytest.mark.parametrize("port", ["8000", "11434", "1024", "9999"])
def test_a_port_of_any_of_the_ranges_or_a_shared_one_is_created_with_no_warden(rig, port):
    assert create(rig, publishing(port))[0] == 201
    assert forwarded(rig) == {"80/tcp": port}


@pytest.mark.parametrize(
    ("port", "cause"), [("80", "refused: repo"), ("8250", "another repo"), ("8150-8200", "another")]
)
def test_any_other_is_refused_with_what_the_repo_may_publish(rig, port, cause):
    message = create(rig, publishing(port))[1]["message"]
    assert cause in message
    assert "8000-8099, 11434 and any free one of 1024-9999" in message


def test_every_exposed_port_gets_one_that_the_warden_chose(rig):
    asked = []

    def choose(_repo, limits, named):
        asked.append((limits, named))
        return [str(8099 - number) for number, _limit in enumerate(limits)]

    host_config = {
        "PublishAllPorts": True,
        "PortBindings": {"80": [{"HostPort": "8000"}], "82": [{"HostPort": "5000-5009"}]},
    }
    with rig.warden(choose_ports=choose):
        create(rig, host_config, ExposedPorts={"81": {}})
    assert forwarded(rig) == {"53/udp": "8099", "81/tcp": "8098", "80": "8000", "82": "8097"}
    assert asked == [([[1, 65535], [1, 65535], [5000, 5009]], [8000])]


def test_with_no_warden_the_engine_picks_among_the_repos_own(rig):
    create(rig, publishing(""))
    assert forwarded(rig) == {"80/tcp": "8000-8099"}
    assert create(rig, publishing("5000-5009"))[0] == 503


def test_on_the_hosts_network_only_a_shared_port_that_is_named_is_kept(rig):
    rig.configure(**PORTS, translates=True)
    bindings = {f"{port}/tcp": [{"HostPort": str(port)}] for port in (80, 5000, 8000)}
    bindings |= {"5001/tcp": [{"HostPort": "5002"}], "5003/tcp": [{"HostIp": "127.0.0.1", "HostPort": "5003"}]}
    (warning,) = create(rig, {"NetworkMode": "host", "PortBindings": bindings, "PublishAllPorts": True})[1]["Warnings"]
    assert "shared port" in warning
    assert forwarded(rig) == {"5000/tcp": "5000"}


def test_a_shared_port_is_claimed_for_each_start_and_fails_closed(rig):
    def start(port):
        rig.engine.scripts["/job/json"] = http_response({"Id": "c1", "HostConfig": publishing(port)})
        return rig.exchange(b"POST /containers/job/start HTTP/1.1\r\nHost: d\r\nConnection: close\r\n\r\n")

    def taken(_repo, container):
        raise GpugateError(f"{container} is too late.")

    def note(_repo, container):
        heard.append((container, rig.engine.seen[-1].line))

    heard = []
    assert b" 204 " in start("8000")
    assert b" 503 " in start("5000")
    with rig.warden(claim_ports=taken):
        assert b"c1 is too late" in start("5000")
    with rig.warden(claim_ports=note, end_start=note):
        assert b" 204 " in start("5000")
    assert heard == [("c1", "GET /containers/job/json"), ("c1", "POST /containers/c1/start")]
