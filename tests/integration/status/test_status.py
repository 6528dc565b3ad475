"""The listing, gpu_info, the report and the metrics, on one host. The tests run in order, and it gets worse."""

import html
import json
import os
from dataclasses import dataclass

import pytest
import yaml

from ansible_collections.gpugate.host.plugins.modules import gpu_info
from lab import Host, playbook
from lab.process import PROJECT, eventually
from support.repos import audit

METRICS = "/var/lib/prometheus/node-exporter/gpugate.prom"
INVENTORY = "/etc/lab-inventory/gpus.json"
STORE = "/var/lib/gpugate/ledger.json"
FIRST, SECOND = "0000:01:00.0", "0000:c1:00.0"
ODD_NAME = '<b>"A100"</b> {{ 6 * 7 }} \\'
VARIABLES = {
    "gpugate_metrics_file": METRICS,
    "gpugate_inventory_path": INVENTORY,
    "gpugate_repos": [
        {"name": "alpha", "users": ["alice"], "grants": [{"device": "nvidia.com/gpu=0", "exclusive": True}]},
        {"name": "beta", "users": ["bob"], "grants": [{"device": "nvidia.com/gpu=1", "until": "2099-01-04"}]},
    ],
}
UNREACHABLE = {Host("gone"): {"ansible_ssh_common_args": "-o ProxyCommand=false"}}
HOOK = """
from http.server import BaseHTTPRequestHandler, HTTPServer

class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        with open("/root/posts", "ab") as posts:
            posts.write(self.rfile.read(int(self.headers["Content-Length"])) + b"\\n")
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_arguments):
        pass

HTTPServer(("127.0.0.1", 8099), Hook).serve_forever()
"""


@dataclass
class Report:
    run: playbook.Run
    hosts: dict
    page: str


@pytest.fixture(scope="module")
def host(boot):
    return boot("status")


def report_on(hosts, folder):
    """Run from `folder` with relative names, as someone outside the checkout would."""
    run = playbook.play(
        hosts,
        "gpugate.host.report",
        *("-e", "gpugate_report_json=fleet.json", "-e", "gpugate_report_html=fleet.html"),
        cwd=folder,
        env={"ANSIBLE_CONFIG": os.fspath(PROJECT / "ansible.cfg")},
    )
    document = json.loads((folder / "fleet.json").read_text())
    assert document["format"] == 1
    assert {(folder / name).stat().st_mode & 0o777 for name in ("fleet.json", "fleet.html")} == {0o600}
    return Report(run, {each["name"]: each for each in document["hosts"]}, (folder / "fleet.html").read_text())


def listing(host, arguments="", user="root"):
    return [" ".join(line.split()) for line in host.run(f"gpugate list {arguments}", user=user).stdout.splitlines()]


def metrics(host):
    # Twice, since the first start may only join a run that the timer began earlier.
    host.run(f"systemctl start gpugate-metrics; systemctl start gpugate-metrics && promtool check metrics < {METRICS}")
    return host.run(f"cat {METRICS}", user="nobody").stdout.splitlines()


def files_and_units(host):
    return host.run(
        "find /etc /var/lib/gpugate /run/gpugate /usr/local/lib/gpugate -type f -printf '%p %s %T@\\n' | sort"
        "| grep -vE 'gpugate/(load|usage|history)/';"
        "systemctl list-units --plain --no-legend --state=running 'gpugate-*' docker.service"
    ).stdout


def test_a_webhook_hears_of_a_sick_card_and_a_failed_job_and_its_url_is_shown_nowhere(restore):
    host, token = restore("told"), "s3cr3t-t0k3n"
    host.write("/root/hook.py", HOOK)
    host.run("touch /root/posts; systemd-run --unit=hook python3 /root/hook.py")
    receivers = [{"url": f"http://127.0.0.1:8099/{token}", "events": ["default", "job_failed"]}]
    variables = {"gpugate_repos": [{"name": "alpha", "users": ["alice"]}], "gpugate_notify": receivers}
    run = playbook.converge(host, variables, "--diff", "-vvv")

    def heard():
        events = [e for post in host.read("/root/posts").splitlines() for e in json.loads(post)["gpugate"]["events"]]
        return sorted((event["event"], event["state"], event["account"]) for event in events)

    host.load_busybox("alpha")
    host.docker("alpha", "run --rm busybox false", user="alice", check=False)
    host.run("lab-hardware fault 1 ecc; gpugate top")
    eventually(lambda: ("card_unhealthy", "problem", "") in heard(), "the sick card")
    assert f"{SECOND} is unhealthy" in host.run("journalctl -u gpugate-warden -p err").stdout
    host.run("lab-hardware reset 1; gpugate top")
    eventually(lambda: len(heard()) > 3, "the recovery and the job")
    assert heard() == [
        ("card_unhealthy", "problem", ""),
        ("card_unhealthy", "resolved", ""),
        ("hello", "news", ""),
        ("job_failed", "news", "alice"),
    ]
    assert [entry["event"] for entry in audit(host) if entry.get("card") == SECOND] == ["fault", "recover"]
    journal = host.run("journalctl").stdout
    assert [token in text for text in (run.output, journal)] == [False, False]
    assert "no notifications" not in journal.lower()
    assert host.run(f"grep -rl {token} /etc/gpugate /var/lib/gpugate").stdout == "/etc/gpugate/notify.json\n"
    # The other tests need a bare host, and the lab has room for two in all.
    host.destroy()


def test_the_examples_run_on_a_host_that_was_never_set_up(host):
    before = files_and_units(host)
    show = {"ansible.builtin.debug": {"var": "info.problems"}}
    run = playbook.play({host: {}}, [*yaml.safe_load(gpu_info.EXAMPLES), show])
    assert FIRST in run.stdout and SECOND in run.stdout
    assert run.says("This host has not been set up")
    assert files_and_units(host) == before


def test_the_listing_shows_cards_names_grants_and_real_containers(host):
    playbook.converge(host, VARIABLES)
    host.load_busybox("alpha")
    host.docker("alpha", "run -d --name train --device nvidia.com/gpu=0 busybox sleep 9999", user="alice")
    host.docker("alpha", "run -d --name no-card busybox sleep 9999", user="alice")
    lines = listing(host)
    assert {
        "Platform: native",
        f"{FIRST} NVIDIA A100-SXM4-80GB 580.95.05 81920 MiB ok",
        f"rediacc.io/dri=renderD129 {SECOND}",
        f"alpha nvidia.com/gpu=0 {FIRST} yes - active",
        f"beta nvidia.com/gpu=1 {SECOND} no 2099-01-04T00:00:00Z active",
    } <= set(lines)
    assert lines[-2:] == ["REPO CONTAINER CARD", f"alpha train {FIRST}"]


def test_any_member_can_list_and_a_stranger_sees_only_the_hardware(host):
    assert listing(host, user="bob")[3:] == listing(host)[3:]
    assert host.run("gpugate list -o json", user="carol").stdout == host.read(INVENTORY)
    for verb in ("list", "top --once", "queue", "usage"):
        assert "Only root and the repos' members" in host.run(f"gpugate {verb}", user="carol", check=False).stderr
    assert host.run("grep -rs train /var/lib/gpugate /run/gpugate", user="carol", check=False).stdout == ""


def test_the_timer_writes_metrics_that_count_use_and_refusals(host):
    eventually(lambda: host.run(f"test -s {METRICS}", check=False).code == 0, "the timer's first run")
    assert host.docker("alpha", "run --device nvidia.com/gpu=1 busybox true", check=False).code
    assert {
        f'gpugate_card_containers{{card="{FIRST}"}} 1',
        f'gpugate_card_containers{{card="{SECOND}"}} 0',
        'gpugate_refusals_total{repo="alpha"} 1',
        'gpugate_admitted_devices_total{repo="alpha"} 1',
        "gpugate_problems 0",
    } <= set(metrics(host))


def test_the_report_sees_health_now_survives_a_lost_host_and_changes_nothing(host, tmp_path):
    machine = json.loads(host.read("/var/lib/lab/machine.json"))
    machine["cards"][1]["name"] = ODD_NAME
    host.write("/var/lib/lab/machine.json", json.dumps(machine))
    host.run("lab-hardware lose-card 1; usermod -aG docker carol; useradd -o -u 0 toor")
    before = files_and_units(host)
    report = report_on({**UNREACHABLE, host: VARIABLES}, tmp_path)
    assert (files_and_units(host), report.run.changed) == (before, 0)

    assert report.run.says("gone unknown unknown unknown unknown unknown")
    assert report.run.says(f"status {FIRST} NVIDIA A100-SXM4-80GB ok alpha: nvidia.com/gpu=0 (exclusive) alpha/train")
    assert report.run.says(f"status {SECOND} {ODD_NAME} lost beta: nvidia.com/gpu=1 (until 2099-01-04T00:00:00Z) -")
    assert report.run.says("status: carol, through the group docker - status: toor, through uid 0")

    seen = report.hosts["status"]
    assert report.hosts["gone"]["state"] == "unknown"
    assert set(seen) == {"name", "state", *yaml.safe_load(gpu_info.RETURN)}
    assert (seen["cards"][1]["name"], seen["inventory"]["gpus"][1]["state"]) == (ODD_NAME, "ok")
    assert ODD_NAME in html.unescape(report.page)
    assert '<b>"A100' not in report.page
    assert f'gpugate_card_state{{card="{SECOND}",state="lost"}} 1' in metrics(host)


def test_the_listing_says_why_a_grant_is_missing_or_suspended(host):
    def says(words):
        return lambda: any(words in line for line in listing(host, user="bob"))

    host.run("lab-hardware remove-card 1")
    eventually(says("nvidia.com/gpu=1 to repo beta is missing: "), "the missing grant")
    host.run("lab-hardware restore-card 1; lab-hardware swap-indexes")
    host.run("nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml")
    eventually(says("to repo beta is suspended: the name now reaches GPU-1ab00000"), "the suspended grant")
    assert says("is reserved for repo alpha")()


def test_a_damaged_store_and_a_missing_inventory_hide_nothing_else(host):
    host.run(f"echo '{{' > {STORE}; rm {INVENTORY}")
    lines = listing(host, "--detect")
    assert {"Inventory: none", "Grants: unknown", f"alpha train {FIRST}"} <= set(lines)
    assert [STORE in lines[-1], INVENTORY in lines[-2]] == [True, True]
    samples = metrics(host)
    assert 'gpugate_part_readable{part="grants"} 0' in samples
    assert f'gpugate_card_containers{{card="{FIRST}"}} 1' in samples
