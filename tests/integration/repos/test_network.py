"""Two repos beside the machine's own Docker, which drops forwarded packets as it does on a real host."""

import pytest

from lab.playbook import converge
from lab.process import eventually
from support.repos import pid_of, set_up

REPOS = [{"name": "red", "users": ["alice"], "ports": "8100-8109"}, {"name": "blue", "users": ["bob"], "ports": 8200}]
OUTSIDE = "nsenter --net=/run/netns/outside"
HOST = "198.51.100.1"


def web(words, publish):
    return f"run -d --init --name web {publish} busybox sh -c 'echo {words} > /tmp/index.html; httpd -f -h /tmp'"


def fetch(host, url, prefix=""):
    return host.run(f"{prefix} curl -sS -m 3 {url}", check=False).stdout.strip()


def fetch_from(host, repo, url):
    return host.docker(repo, f"exec web timeout 3 wget -qO- {url}", check=False).stdout.strip()


@pytest.fixture(scope="module")
def host(boot):
    host = boot("network", "none")
    host.run("echo 0 > /proc/sys/net/ipv4/ip_forward; docker import /opt/lab/busybox.tar busybox")
    host.run(f"docker {web('machine', '-p 9000:80')}; systemd-run busybox httpd -f -p 9001 -h /run/lab-outside")
    assert "-P FORWARD DROP" in host.run("iptables -S FORWARD").stdout
    converge(host, {"gpugate_repos": REPOS})
    for repo, publish in {"red": "-p 8100:80", "blue": "-p 8200:80"}.items():
        host.load_busybox(repo)
        host.docker(repo, web(repo, publish))
    return host


def test_ports_answer_everywhere_and_a_daemon_restart_disturbs_nobody(host):
    host.run("systemctl restart gpugate-engine@red")
    for port, words in {8100: "red", 8200: "blue", 9000: "machine"}.items():
        assert fetch(host, f"{HOST}:{port}", OUTSIDE) == words
        assert fetch(host, f"{HOST}:{port}") == words
        assert fetch(host, f"127.0.0.1:{port}") == words
    assert fetch_from(host, "blue", "outside.test") == "hello from outside"
    assert host.run("docker exec web wget -qO- outside.test").stdout == "hello from outside\n"


def test_a_repo_reaches_no_other_repo_and_nothing_on_the_machine(host):
    machine = host.run("docker inspect -f '{{.NetworkSettings.IPAddress}}' web").stdout.strip()
    # Each repo has the machine's bridge addresses too, so the probe leaves from the daemon's namespace.
    inside = "nsenter -n -t $(systemctl show -P MainPID gpugate-view@red)"
    host.run(f"{inside} ip route add {machine}/32 via 10.210.0.1")
    try:
        for url in (f"{HOST}:8200", "10.210.0.10:8200", f"{HOST}:9000", machine, f"{HOST}:9001", "10.210.0.1:9001"):
            assert fetch(host, url), url
            assert not fetch(host, url, inside), url
    finally:
        host.run(f"{inside} ip route delete {machine}/32")

    host.run(f"{OUTSIDE} ip route add 10.210.0.0/16 via {HOST}")
    assert not fetch(host, "10.210.0.2:8100", OUTSIDE)
    host.run(f"{OUTSIDE} ip route delete 10.210.0.0/16")


def test_members_alone_reach_a_repos_socket_and_files(host):
    assert host.docker("red", "ps -q", user="alice").stdout
    host.run("touch /srv/gpugate/red/workspace/notes", user="alice")
    assert "permission denied" in host.docker("red", "ps", user="bob", check=False).output
    assert "permission denied" in host.docker("red", "ps", user="alice", direct=True, check=False).output
    assert "Permission denied" in host.run("ls /srv/gpugate/red/workspace", user="bob", check=False).output


def test_with_the_gate_out_of_the_way_a_daemon_sees_no_other_repo(host):
    host.run("touch /srv/gpugate/blue/workspace/secret /home/bob/secret /dev/shm/secret")
    look = "ls -d /h/srv/gpugate/*/workspace /h/run/docker.sock /h/home/*/secret /dev/shm/secret"
    look += "; find /h/run/gpugate -type s -o -name blue*"
    seen = host.docker("red", f"run --rm --ipc=host -v /:/h:ro busybox sh -c '{look}'", direct=True, check=False)
    assert seen.stdout.split() == ["/h/srv/gpugate/red/workspace", "/h/run/gpugate/hooks/red/warden.sock"]
    # It holds a whole /proc of the host's.
    assert "/h/run/gpugate/closed: Permission denied" in seen.stderr


def test_the_rules_come_back_after_another_tool_deletes_them(host):
    host.run("nft delete table inet gpugate")
    eventually(lambda: fetch(host, f"{HOST}:8100", OUTSIDE) == "red", "the warden to load the rules")


def test_repos_stay_apart_while_the_firewall_is_flushed(host):
    host.run("systemctl stop gpugate-warden; nft flush ruleset")
    try:
        assert fetch(host, "10.210.0.10:8200") == "blue"
        assert not fetch_from(host, "red", "10.210.0.10:8200")
        host.run("ip rule delete iif gpugate0; ip rule delete iif gpugate1")
        assert fetch_from(host, "red", "10.210.0.10:8200") == "blue"
    finally:
        host.run("systemctl start gpugate-warden")
    eventually(lambda: fetch(host, f"{HOST}:8100", OUTSIDE) == "red", "the warden to load the rules")
    eventually(lambda: host.run("ip rule").stdout.count("prohibit") == len(REPOS), "the routing rules")


def test_dns_follows_a_resolver_on_the_hosts_loopback(host):
    def resolves(name):
        return host.docker("red", f"run --rm busybox timeout 3 wget -qO- {name}", check=False).code == 0

    host.run("dnsmasq --no-resolv -z -a 127.0.0.1 --local=/#/ --host-record=only.local.test,198.51.100.2")
    host.run("echo nameserver 127.0.0.1 > /etc/resolv.conf")
    eventually(lambda: resolves("only.local.test"), "the loopback resolver")

    host.write("/run/systemd/resolve/resolv.conf", "nameserver 198.51.100.2\n")
    host.write("/run/systemd/resolve/stub-resolv.conf", "nameserver 127.0.0.53\n")
    host.run("ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf")
    set_up(host, [*REPOS, {"name": "late"}])
    host.load_busybox("late")
    assert host.docker("late", "run --rm busybox wget -qO- outside.test").stdout == "hello from outside\n"
    host.run("rm /etc/resolv.conf; echo nameserver 198.51.100.2 > /etc/resolv.conf")


def test_a_link_local_address_answers_only_as_the_hosts_resolver_or_once_it_is_listed(host):
    # No cloud serves at this address, and the lab's outside routes nowhere.
    stand_in = "169.254.77.7"
    host.run(f"ip -n outside address add {stand_in}/32 dev lo; ip route add {stand_in} via 198.51.100.2")
    inside = "nsenter -n -t $(systemctl show -P MainPID gpugate-view@red)"
    host.run(f"echo nameserver {stand_in} > /etc/resolv.conf")
    eventually(lambda: stand_in in host.run(f"{inside} nft list table ip gpugate").stdout, "the new resolver")

    assert fetch(host, stand_in) == "hello from outside"
    assert host.docker("red", "run --rm busybox wget -qO- outside.test").stdout == "hello from outside\n"
    assert not fetch_from(host, "red", stand_in)
    assert not fetch(host, stand_in, inside)
    build = f"build - <<< $'FROM busybox\\nRUN timeout 3 wget -O- {stand_in}'"
    assert "Connection refused" in host.docker("red", build, check=False).output
    # The host's rules hold by themselves.
    host.run(f"{inside} nft flush table ip gpugate")
    assert not fetch_from(host, "red", stand_in)

    set_up(host, REPOS, link_local_access=[stand_in])
    assert fetch_from(host, "red", stand_in) == "hello from outside"
    host.run("echo nameserver 198.51.100.2 > /etc/resolv.conf")


def test_mirrors_proxies_and_host_ports_apply_with_no_container_stopped(host):
    pid = pid_of(host, "red", "web")
    host.write("/tmp/registry.yml", "version: 0.1\nstorage: {inmemory: {}}\nhttp: {addr: ':5000'}\n")
    host.run(f"systemd-run {OUTSIDE} docker-registry serve /tmp/registry.yml")
    host.run(f"systemd-run {OUTSIDE} socat -u TCP-LISTEN:3128,fork,readbytes=150 OPEN:/tmp/proxied,creat,append")
    variables = {
        "registry_mirrors": "http://outside.test:5000",
        "insecure_registries": ["outside.test:5000"],
        "proxy": {"https": "http://team:s3cret@198.51.100.2:3128", "no_proxy": ["outside.test"]},
        "host_ports": [9001],
    }

    run = set_up(host, REPOS, "--diff", "-vvv", **variables)

    assert "s3cret" not in run.output
    assert pid_of(host, "red", "web") == pid
    assert fetch_from(host, "red", f"{HOST}:9001") == "hello from outside"
    mirrored = "outside.test:5000/library/mirrored"
    host.docker("red", f"tag busybox {mirrored} && docker push {mirrored}")
    assert "Downloaded" in host.docker("blue", "pull mirrored").stdout
    # The proxy hangs up, and the pull goes on trying for a while.
    host.run("touch /tmp/proxied; systemd-run docker -H unix:///run/gpugate/blue.sock pull elsewhere.test/image")
    eventually(lambda: "CONNECT elsewhere.test:443" in host.read("/tmp/proxied"), "the pull to ask the proxy", 30)
    assert set_up(host, REPOS, **variables).changed == 0


@pytest.mark.parametrize(
    ("repos", "variables", "cause"),
    [
        (
            [*REPOS, {"name": "new", "ports": "9000-9005"}],
            {},
            "(new).ports: a service on the host listens on port 9000",
        ),
        (REPOS, {"network": "198.51.0.0/16"}, "overlaps the host's route to 198.51.100.0/24"),
    ],
)
def test_what_the_machine_uses_is_not_taken_over(host, repos, variables, cause):
    assert set_up(host, repos, check=False, **variables).says(cause)
    assert fetch(host, "127.0.0.1:9000") == "machine"
