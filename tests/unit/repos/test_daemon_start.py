"""What a repo's daemon is started with."""

import json
from ipaddress import IPv4Network

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._base.files import to_json
from ansible_collections.gpugate.host.plugins.module_utils._declare.settings import read_declaration
from ansible_collections.gpugate.host.plugins.module_utils._declare.stored import HostConfig
from ansible_collections.gpugate.host.plugins.module_utils._repos.daemon import completed, daemon_config, restart_basis
from ansible_collections.gpugate.host.plugins.module_utils._repos.network.addresses import reachable_networks
from ansible_collections.gpugate.host.plugins.module_utils._system.engine.files import store_in_use

CLASSIC_IMAGE = "image/overlay2/imagedb/content/sha256/1"
CONTAINERD_IMAGE = "containerd/daemon/io.containerd.snapshotter.v1.overlayfs/snapshots/1"
MANIFEST = "containerd/daemon/io.containerd.content.v1.content/blobs/sha256/1"


def declared(**variables):
    return daemon_config("team", HostConfig(), read_declaration({"repos": [], **variables})[1])


def pools(*routes, **variables):
    taken = reachable_networks({"dst": target, "dev": link} for target, link in routes)
    return [pool["base"] for pool in completed(declared(**variables), None, taken).get("default-address-pools", [])]


@pytest.mark.parametrize(
    ("files", "containers", "store"),
    [
        ([], [], None),
        ([MANIFEST, "image/overlay2/repositories.json"], [], None),
        ([CLASSIC_IMAGE, MANIFEST], [], "classic"),
        ([CONTAINERD_IMAGE, "image/overlay2/repositories.json"], [], "containerd"),
        ([CLASSIC_IMAGE, CONTAINERD_IMAGE], [], None),
        ([CLASSIC_IMAGE, CONTAINERD_IMAGE], [("classic", False), ("containerd", False)], "containerd"),
        ([CLASSIC_IMAGE, CONTAINERD_IMAGE], [("containerd", False), ("classic", False)], "classic"),
        ([CLASSIC_IMAGE, CONTAINERD_IMAGE], [("containerd", True), ("classic", False)], "containerd"),
    ],
)
def test_which_store_has_the_data(tmp_path, files, containers, store):
    contents = dict.fromkeys(files, "")
    for day, (made_on, is_running) in enumerate(containers, 1):
        state = {"Created": f"2027-01-0{day}T00:00:00Z", "State": {"Running": is_running}}
        contents[f"containers/{9 - day}/config.v2.json"] = json.dumps(state)
        contents |= {f"image/overlay2/layerdb/mounts/{9 - day}/mount-id": ""} if made_on == "classic" else {}
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert store_in_use(tmp_path) == store


@pytest.mark.parametrize("choice", ["auto", "classic", "containerd"])
@pytest.mark.parametrize("in_use", [None, "classic", "containerd"])
def test_data_outranks_the_choice_of_store(choice, in_use):
    features = completed(declared(image_store=choice), in_use, [])["features"]
    expected = {"classic": False, "containerd": True}.get(in_use or choice)
    assert (features["cdi"], features.get("containerd-snapshotter")) == (True, expected)


def test_only_a_setting_that_acts_on_a_running_daemon_restarts_it():
    before = to_json(declared())
    assert restart_basis(before) == restart_basis(to_json(declared(image_store="containerd"))) == before
    assert restart_basis(to_json(declared(mtu=1400))) != before


def test_dockers_pools_stand_unless_the_host_routes_one():
    elsewhere = [("default", "eth0"), ("10.0.0.0/8", "eth0"), ("128.0.0.0/1", "tun0")]
    assert pools(*elsewhere, ("172.17.0.0/16", "docker0"), ("172.18.0.0/16", "br-0a1b")) == []
    assert pools(("172.17.4.0/24", "eth0"), ("172.19.0.9", "wg0"))[:2] == ["172.18.0.0/16", "172.20.0.0/16"]


def test_there_are_as_many_pools_when_the_host_routes_all_of_dockers():
    routes = [("172.16.0.0/12", "tun0"), ("192.168.0.0/16", "eth0")]
    chosen = list(map(IPv4Network, pools(*routes)))
    assert len(chosen) == 31
    assert not any(pool.overlaps(IPv4Network(target)) for pool in chosen for target, _link in routes)


def test_declared_pools_stand_whatever_the_routes():
    assert pools(("172.17.0.0/16", "eth0"), address_pools="10.77.0.0/16") == ["10.77.0.0/16"]


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"address_pools": ["10.77.0.1/16"]}, "has host bits set"),
        ({"address_pools": ["10.77.0.0/24"]}, "give a /23 or more"),
        ({"address_pools": ["10.0.0.0/8"]}, "overlaps gpugate_network"),
        ({"mtu": 100}, "gpugate_mtu: 100 must be a whole number from 576"),
        ({"image_store": "overlay2"}, "is not one of: auto, classic, containerd"),
    ],
)
def test_bad_settings(variables, message):
    with pytest.raises(GpugateError, match=message):
        declared(**variables)
