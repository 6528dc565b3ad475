"""The copies of the host's input rules that judge connections to the repos' ports."""

from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._base.commands import Output
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._declare.stored import HostConfig, RepoConfig
from ansible_collections.gpugate.host.plugins.module_utils._repos.network import screen
from ansible_collections.gpugate.host.plugins.module_utils._repos.network.ports import Port

PORTS = {"tcp": ((8100, 8109),)}
UFW = """-P INPUT DROP
-P FORWARD DROP
-N DOCKER
-N ufw-before-input
-N ufw-user-input
-A INPUT -j ufw-before-input
-A FORWARD -j DOCKER
-A DOCKER -j DROP
-A ufw-before-input -g ufw-user-input
-A ufw-user-input -p tcp -m tcp --dport 22 -m recent --set
-A ufw-user-input -m comment --comment "not \\" -j DOCKER" -j LOG --log-prefix "[UFW] "
-A ufw-user-input -d 192.0.2.1/32 -j REJECT --reject-with icmp-port-unreachable""".splitlines()
FIREWALLD = """table inet firewalld { # progname firewalld
\tflags owner,persist

\tset banned {
\t\ttype ipv4_addr
\t\telements = { 192.0.2.7,
\t\t\t     192.0.2.8 }
\t}

\tchain filter_INPUT {
\t\ttype filter hook input priority filter + 10; policy accept;
\t\tiifname "eth0" goto filter_IN_public
\t\treject with icmpx admin-prohibited
\t}

\tchain filter_FORWARD {
\t\ttype filter hook forward priority filter + 10; policy accept;
\t}

\tchain filter_IN_public {
\t\tip saddr @banned log prefix "jump filter_FORWARD " drop
\t}
}
"""


def test_own_and_lent_ports_are_judged_but_not_the_rest_of_the_shared_range():
    config = HostConfig(shared_ports=((8000, 9000),), repos={"a": RepoConfig(0, ((8100, 8109),))})
    ports = screen.forwarded_ports(config, {Port(8888, "udp"): "a", Port(22, "tcp"): "a"})
    assert ports == {"tcp": ((8100, 8109),), "udp": ((8100, 8109), (8888, 8888))}


def test_all_that_input_leads_to_is_copied_with_its_policy():
    assert [line for line in screen.copy_of_iptables(UFW, PORTS).splitlines() if line.startswith("-A gpugate")] == [
        "-A gpugate-0 -j gpugate-1",
        "-A gpugate-1 -g gpugate-2",
        "-A gpugate-2 -p tcp -m tcp --dport 22 -m recent --set",
        '-A gpugate-2 -m comment --comment "not \\" -j DOCKER" -j LOG --log-prefix "[UFW] "',
        "-A gpugate-2 -d 192.0.2.1/32 -j DROP",
        "-A gpugate-input -j gpugate-0",
        "-A gpugate-input -j DROP",
        "-A gpugate-ports -p tcp --dport 8100:8109 -j gpugate-input",
    ]


def test_input_that_closes_nothing_is_not_copied():
    assert screen.copy_of_iptables(UFW[1:], PORTS)
    assert screen.copy_of_iptables(UFW[1:-1], PORTS) == ""


def test_firewallds_input_is_copied_with_its_sets_and_without_its_hooks_or_owner():
    copy = screen.copy_of_firewalld(FIREWALLD, PORTS)
    heads = [line for line in copy.splitlines() if line.endswith(" {")]
    assert heads == ["set banned {", "chain filter_INPUT {", "chain filter_IN_public {", "chain arrival {"]
    assert (copy.count(" hook "), "owner" in copy, "192.0.2.8 }" in copy) == (1, False, True)
    assert "tcp dport { 8100-8109 } fib daddr type local jump filter_INPUT\n" in copy


def test_rules_that_cannot_be_copied_close_the_ports_and_are_named(machine, monkeypatch):
    def run(*argv, stdin="", check=True):
        if "recent" in stdin:
            raise GpugateError("line 9 failed")
        loaded.extend(stdin.splitlines())
        return Output(0, "\n".join(UFW) if argv == ("iptables", "-w", "-S") else "", "")

    loaded, changes = [], Changes(check_mode=False)
    machine.put("/run/gpugate/a.sock")
    monkeypatch.setattr(screen, "run", run)
    monkeypatch.setattr(screen, "find_program", str)
    screen.align_screen(HostConfig(repos={"a": RepoConfig(0, ((81, 82),))}), {}, changes)
    assert {f"-A gpugate-ports -p {each} --dport 81:82 -j DROP" for each in ("tcp", "udp")} <= set(loaded)
    assert "line 9 failed" in changes.warnings[0]
