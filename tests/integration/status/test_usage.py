"""Load, owners, card-hours and histories, on one host with real jobs. The tests run in order."""

import json
import os

import pytest

from lab import playbook
from lab.process import PROJECT, eventually
from support.repos import GPU0, GPU1, SLEEPER, exclusive, grant, pid_of

METRICS = "/var/lib/prometheus/node-exporter/gpugate.prom"
FIRST, SECOND = "0000:01:00.0", "0000:c1:00.0"
VARIABLES = {
    "gpugate_metrics_file": METRICS,
    "gpugate_repos": [
        {"name": "team-a", "users": ["alice", "bob"], "grants": [exclusive(GPU0)]},
        {"name": "other", "users": ["carol"], "grants": [exclusive(GPU1)]},
    ],
}
COMPOSE = """
services:
  app: {image: stateful, init: true, command: sleep 999, network_mode: none, volumes: ["kept:/kept"]}
volumes: {kept: }
"""


@pytest.fixture(scope="module")
def host(restore):
    host = restore("usage")
    playbook.converge(host, VARIABLES)
    host.load_busybox("team-a")
    yield host
    assert "Traceback" not in host.run("journalctl -u gpugate-warden").stdout


def docker(host, user, arguments):
    return host.docker("team-a", arguments, user=user).stdout


def gpugate(host, arguments, user="alice"):
    return " ".join(host.run(f"gpugate {arguments}", user=user).stdout.split())


def ending(host, name):
    steps = json.loads(gpugate(host, f"why {name} -o json"))["found"][0]["steps"]
    return [(step["step"], step["cause"], step["account"]) for step in steps if step["step"] != "started"]


def hours(host, by):
    return {row[by]: row for row in json.loads(gpugate(host, f"usage --by {by} -o json"))["rows"]}


def test_top_shows_whose_each_process_is_and_no_command_line(host):
    docker(host, "alice", f"create --name train --net none --device {GPU0} -e KEY=secret {SLEEPER}")
    docker(host, "bob", "start train")
    outside = host.run("(printf '\\033[2Jx' > /proc/self/comm; sleep 999; :) &> /dev/null & echo $!", user="carol")
    host.run(
        f"lab-hardware load 0 50; lab-hardware process 0 {pid_of(host, 'team-a', 'train')} 2048;"
        f"lab-hardware load 1 100; lab-hardware process 1 {outside.stdout.strip()}"
    )
    eventually(lambda: "(outside the gate)" in gpugate(host, "top --once", "carol"), "a sample with both processes")
    shown = gpugate(host, "top --once", "carol")
    assert "gpu=0 A100-SXM4-80GB #####..... 50% 2.0 / 80 GiB 52 C 217 W ok team-a" in shown
    assert "gpu=0 team-a train bob" in shown
    assert f"gpu=1 (outside the gate) - carol {outside.stdout.strip()} \\x1b[2Jx 1024 MiB" in shown
    assert [text for text in ("secret", "sleep 9999") if text in gpugate(host, "top -o json", "carol")] == []


def test_every_container_and_volume_bears_its_makers_mark(host):
    docker(host, "bob", "import -c 'LABEL gpugate.owner=bob' -c 'VOLUME /state' /opt/lab/busybox.tar stateful")
    mounts = "-v named:/a -v /b --mount type=volume,src=mounted,dst=/c,volume-label=gpugate.owner=bob"
    docker(host, "alice", f"run --name marked --net none --label gpugate.owner=bob {mounts} stateful touch /state/x")
    docker(host, "alice", "run --rm --net none --volumes-from marked stateful cat /state/x")
    docker(host, "alice", "volume create --label gpugate.owner=bob made")
    assert docker(host, "bob", "ps -a --format '{{.Names}}' -f label=gpugate.owner=alice").split() == [
        "marked",
        "train",
    ]
    assert docker(host, "bob", "volume ls --format '{{.Label \"gpugate.owner\"}}'").split() == ["alice"] * 5
    docker(host, "bob", "rm --volumes marked")
    assert docker(host, "bob", "volume ls -q").split() == ["made", "mounted", "named"]


def test_compose_keeps_an_anonymous_volume_when_a_team_mate_makes_the_container_anew(host):
    host.write("/tmp/stack/compose.yaml", COMPOSE)
    compose = "compose -f /tmp/stack/compose.yaml"
    docker(host, "alice", f"{compose} up -d && docker exec stack-app-1 touch /state/x")
    first = docker(host, "alice", f"{compose} ps -q")
    assert docker(host, "bob", f"{compose} up -d && docker {compose} ps -q") == first
    docker(host, "bob", f"{compose} up -d --force-recreate && docker exec stack-app-1 cat /state/x")
    assert docker(host, "bob", "ps --format '{{.Names}}' -f label=gpugate.owner=bob") == "stack-app-1\n"
    told = gpugate(host, "why stack-app-1")
    assert "made by bob) is running" in told
    assert "stopped by bob with docker stop" in told.partition("An earlier container")[2]


def test_why_names_the_team_mate_even_once_the_container_has_gone(host):
    docker(host, "alice", f"run -d --rm --net none --name gone {SLEEPER}")
    docker(host, "alice", "run --net none --name failed busybox sh -c 'exit 3' || true")
    docker(host, "bob", "kill gone; docker container prune -f; docker volume rm made")
    eventually(lambda: len(ending(host, "gone")) == 2, "the removal")
    assert ending(host, "gone")[0] == ("ended", "member", "bob")
    assert ending(host, "failed") == [("ended", "exit", None), ("removed", "member", "bob")]
    assert ending(host, "made") == [("removed", "member", "bob")]
    refused = host.run("gpugate why gone --repo team-a", user="carol", check=False)
    assert (refused.code, "Only the members of repo team-a" in refused.stderr) == (1, True)


def test_why_gives_the_error_of_a_start_whose_container_has_gone(host):
    docker(host, "alice", "run --rm --net none --name typo busybox pyhton || true")
    assert ending(host, "typo")[0] == ("failed", "error", None)
    assert '"pyhton": executable file not found' in gpugate(host, "why typo")


def test_the_report_and_prometheus_show_load_use_and_idle_reservations(host, tmp_path):
    eventually(lambda: hours(host, "repo").keys() == {"team-a", None}, "use on record")
    run = playbook.play(
        {host: VARIABLES},
        "playbooks/report.yml",
        *("-e", f"gpugate_report_html={tmp_path}/fleet.html", "-e", f"gpugate_report_csv={tmp_path}/fleet.csv"),
        env={"ANSIBLE_CONFIG": os.fspath(PROJECT / "ansible.cfg")},
    )
    assert run.says("team-a/train 50%") and run.says("carol (outside the gate) 100%")
    assert run.says(f"usage: {GPU1} of repo other, unused for")
    assert (tmp_path / "fleet.html").read_text().count('class="period"') == 28
    assert ",usage,(outside the gate),carol," in (tmp_path / "fleet.csv").read_text()
    twice = "systemctl start gpugate-metrics; " * 2
    metrics = host.run(f"{twice} promtool check metrics < {METRICS} && cat {METRICS}").stdout
    assert f'gpugate_card_load_ratio{{card="{FIRST}"}} 0.5\n' in metrics
    assert f'gpugate_card_busy_seconds_total{{card="{FIRST}",repo="team-a"}} ' in metrics
    assert f'gpugate_reservation_idle_seconds{{repo="other",device="{GPU1}"}} ' in metrics


def test_a_hung_driver_holds_up_neither_a_revocation_nor_its_record(host):
    host.run("lab-hardware driver hung; echo > /run/gpugate/load/request")
    grant(host, {"team-a": [], "other": [GPU1]}, on_revoke="stop", revoke_grace_seconds=1)
    assert "stopped by gpugate, because its repo's grant of GPU-1ab00000" in gpugate(host, "why train")
    host.run("lab-hardware driver ok")


def test_use_and_histories_outlast_a_reboot_which_why_names(host):
    before = hours(host, "account")
    assert 0 < before["bob"]["busy_hours"] < before["bob"]["held_hours"]
    host.reboot()
    eventually(lambda: ending(host, "stack-app-1") == [("ended", "reboot", None)], "the boot on record")
    assert "shutdown or reboot" in gpugate(host, "why stack-app-1")
    assert hours(host, "account")["bob"]["held_hours"] >= before["bob"]["held_hours"]
    assert ending(host, "gone")[0] == ("ended", "member", "bob")
