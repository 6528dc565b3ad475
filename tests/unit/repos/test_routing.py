"""Where the rules that keep repos apart go among other people's."""

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._declare.stored import HostConfig, RepoConfig
from ansible_collections.gpugate.host.plugins.module_utils._repos.network.routing import rule_steps

CONFIG = HostConfig(network="10.210.0.0/16", repos={"a": RepoConfig(3)})
STOCK = {0: "local", 32766: "main", 32767: "default"}
OURS = {
    "priority": 32765,
    "dst": "10.210.0.0",
    "dstlen": 16,
    "iif": "gpugate3",
    "action": "prohibit",
    "protocol": "213",
}
RULE = "iif gpugate3 to 10.210.0.0/16 protocol 213 prohibit"


def listed(tables):
    return [{"priority": priority, "src": "all", "table": table} for priority, table in tables.items()]


@pytest.mark.parametrize(
    ("tables", "priority"),
    [
        pytest.param(STOCK, 32765, id="stock"),
        pytest.param({**STOCK, 5210: "main", 5270: "52"}, 5209, id="a VPN"),
        pytest.param({9: "2004", 100: "local", 32766: "main"}, 32765, id="the local lookup was moved"),
        pytest.param({**STOCK, 1: "7"}, 1, id="no room"),
    ],
)
def test_ours_come_between_the_hosts_own_addresses_and_every_other_lookup(tables, priority):
    assert rule_steps(CONFIG, listed(tables)) == [f"rule add priority {priority} {RULE}"]
    assert rule_steps(CONFIG, [*listed(tables), {**OURS, "priority": priority}]) == []


def test_a_rule_that_is_overtaken_is_added_anew_before_it_is_deleted():
    steps = rule_steps(CONFIG, [*listed({**STOCK, 32763: "main", 32764: "51820"}), OURS])
    assert steps == [f"rule add priority 32762 {RULE}", f"rule delete priority 32765 {RULE}"]


def test_only_ours_are_removed():
    theirs = {**OURS, "protocol": "static"}
    assert rule_steps(HostConfig(), [*listed(STOCK), theirs, OURS]) == [f"rule delete priority 32765 {RULE}"]
