from contextlib import nullcontext

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.folders import (
    RootFacts,
    reserved_volume,
    root_of,
)
from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.mounts import (
    plan_mounts,
    require_current_roots,
    require_fresh_folders,
)
from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.refusal import Refusal
from ansible_collections.gpugate.host.plugins.module_utils._repos.storage.mounts import with_outdated
from support.gate import WORKSPACE, gate_settings

SETTINGS = gate_settings(former_workspaces=["/old/alpha/workspace"])
FACTS = {"/data/sets": RootFacts("7", ("a/x", "a/x/deep", "a/y", "ab/z"))}


@given(st.text(alphabet="ab_v5f./- é").map("/".__add__), st.sampled_from(["", "5f"]))
def test_a_volumes_name_tells_its_root(root, edition):
    assert root_of(reserved_volume(root, edition)) == root


@pytest.mark.parametrize(
    ("host_config", "inner"),
    [
        ({"Binds": ["/data/sets:/d"]}, {}),
        ({"Binds": ["/data/sets/a:/d"]}, {"/d/x": "a/x", "/d/x/deep": "a/x/deep", "/d/y": "a/y"}),
        ({"Binds": ["/data/sets/a:/d", "cache:/d/x"]}, {"/d/y": "a/y"}),
        ({"Binds": ["/data/sets/a:/d"], "Tmpfs": {"/d/y/": "", "/d/x/deep": ""}}, {"/d/x": "a/x"}),
    ],
)
def test_a_bind_brings_the_mounts_below_it_unless_the_container_covers_them(host_config, inner):
    mounts = plan_mounts(host_config, SETTINGS, {}.get, lambda: FACTS).mounts
    assert {mount["Target"]: mount["VolumeOptions"]["Subpath"] for mount in mounts[1:]} == inner
    assert {(mount["Source"], mount["ReadOnly"]) for mount in mounts} == {(reserved_volume("/data/sets", "7"), True)}


@pytest.mark.parametrize(
    ("root", "is_writable", "is_current"),
    [
        ("/data/sets", False, True),
        ("/data/sets/once-listed-alone", False, True),
        ("/old/alpha/workspace", True, True),
        ("/data/sets/once-a-workspace", True, False),
        ("/data", False, False),
        ("/data/sets-2", False, False),
        (f"{WORKSPACE}/swappable", False, False),
    ],
)
@pytest.mark.parametrize("edition", ["", "7"])
def test_a_container_starts_while_the_repo_may_still_bind_its_root(root, is_writable, is_current, edition):
    mounts = [{"Name": reserved_volume(root, edition), "RW": is_writable, "Destination": "/d"}]
    try:
        require_current_roots(mounts, SETTINGS)
    except Refusal:
        assert not is_current
    else:
        assert is_current


@pytest.mark.parametrize(
    ("turns", "starts"),
    [
        pytest.param([("A", True), ("A", True)], True, id="nothing changed"),
        pytest.param([("A", False), ("B", True), ("B", True)], False, id="replaced under a running container"),
        pytest.param([("A", True), ("", True), ("B", True)], False, id="missing in between"),
        pytest.param([("A", True), ("", True), ("A", True)], True, id="put back"),
        pytest.param([("A", True), ("B", True), ("B", False), ("B", True)], True, id="the last holder ended"),
        pytest.param([("B", True), ("B", True)], True, id="after a boot"),
    ],
)
def test_a_container_does_not_start_on_a_folder_that_was_replaced(turns, starts):
    volume, facts = reserved_volume("/data/sets", "7"), {}
    for folder, is_mounted in turns:
        facts = with_outdated({"/data/sets": RootFacts(identity=folder)}, facts, ["cache", *[volume] * is_mounted])
    require_fresh_folders([{"Name": reserved_volume("/data/sets", "8")}, {"Type": "tmpfs"}], lambda: facts)
    with nullcontext() if starts else pytest.raises(Refusal, match="has been replaced"):
        require_fresh_folders([{"Name": volume, "Destination": "/d"}], lambda: facts)
