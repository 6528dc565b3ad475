"""A lab host whose two cards are a pool, and what its members do on it."""

import json

from lab import playbook
from lab.process import eventually
from support.repos import GPU0, GPU1

MEMBERS = {"a": "alice", "b": "bob", "c": "carol"}
ANY = "--net none --device nvidia.com/gpu=any"
QUEUED = f"--label gpugate.queue=true {ANY}"
# It names its cards, and tries each.
REPORT = "for card in /dev/nvidia[01]; do cat $card 2>&1; done; true"
OPEN = "No such device or address"


def variables(shares=None, devices=(GPU0, GPU1), **terms):
    shares = shares or {"a": 2, "b": 1, "c": 2}
    repos = [{"name": repo, "users": [user], "pool": {"cards": shares[repo]}} for repo, user in MEMBERS.items()]
    repos[0]["stock_flags"] = "translate"
    return {"gpugate_repos": repos, "gpugate_pool": {"devices": list(devices), **terms}}


def declare(host, declared, *arguments):
    return playbook.play({host: declared}, "playbooks/grants.yml", *arguments)


def shell(host, repo, script, check=True):
    return host.run(
        f"set -e; export DOCKER_HOST=unix:///run/gpugate/{repo}.sock\n{script}", user=MEMBERS[repo], check=check
    )


def queue(host):
    return json.loads(host.run("gpugate queue -o json", user="alice").stdout)


def holders(host):
    return {claim["container"]: claim["devices"] for claim in queue(host)["claims"]}


def await_holders(host, *names):
    def has_settled():
        return {c["container"]: c["state"] for c in queue(host)["claims"]} == dict.fromkeys(names, "running")

    eventually(has_settled, f"the pool to be held by {names}")


def await_waiting(host, *names):
    eventually(lambda: [each["container"] for each in queue(host)["waiting"]] == list(names), f"{names} to wait")


def open_cards(host, repo):
    numbers = host.run("stat -c /dev/char/%Hr:%Lr /dev/nvidia0 /dev/nvidia1").stdout.split()
    rules = host.run(f"systemctl show -P DeviceAllow gpugate-{repo}.slice").stdout.split()
    return {card for card, number in enumerate(numbers) if number in rules}
