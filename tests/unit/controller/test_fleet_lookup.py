"""What each host learns of the others from a real inventory. No host is contacted."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[3]
INVENTORY = """
all:
  hosts:
    printer: {}
gpu_hosts:
  vars:
    gpugate_repos: [{name: vision, users: "{{ team }}", grants: ["{{ ansible_facts.never_gathered }}"]}]
    team: [alice]
  hosts:
    here: {}
    plain: {team: [bob, carol]}
    by-ansible: {ansible_host: 192.0.2.5, ansible_port: 2222, ansible_user: deploy}
    by-ipv6: {ansible_host: "2001:db8::5", ansible_port: 22}
    tunnelled: {ansible_host: 127.0.0.1, ansible_port: 2201}
    declared: {ansible_host: 192.0.2.6, ansible_port: 2222, gpugate_ssh_address: "{{ inventory_hostname }}.lab.test"}
    bad-address: {gpugate_ssh_address: "-oProxyCommand=x"}
    as-typed: {gpugate_repos: [{Name: 2024, groups: ml vision}]}
    undefined: {team: "{{ nobody }}", gpugate_ssh_address: "{{ nowhere }}"}
    failing: {gpugate_repos: "{{ 1 / 0 }}"}
    no-list: {gpugate_repos: vision}
    locked: {}
"""
PLAYBOOK = """
- hosts: gpu_hosts
  gather_facts: false
  tasks:
    - debug: {msg: "{{ lookup('gpugate.host.fleet') | to_json }}"}
"""


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    (folder / "host_vars").mkdir()
    files = {
        "hosts.yml": INVENTORY,
        "play.yml": PLAYBOOK,
        "host_vars/locked.yml": "$ANSIBLE_VAULT;1.1;AES256\n00\n",
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    command = [sys.executable, "-m", "ansible", "playbook", "-i", "hosts.yml", "play.yml", "--limit", "here"]
    environment = {**os.environ, "ANSIBLE_COLLECTIONS_PATH": str(PROJECT / "collections")}
    run = subprocess.run(command, cwd=folder, env=environment, input="", capture_output=True, text=True, check=False)
    assert (run.returncode, "[WARNING]" in run.stderr) == (0, False), run.stdout + run.stderr
    fleet = json.loads(json.JSONDecoder().raw_decode(run.stdout, run.stdout.index("{"))[0]["msg"])
    assert fleet["here"] == "here"
    return {peer["name"]: peer for peer in fleet["others"]}


def test_a_run_on_one_host_learns_how_members_reach_each_other_one(others):
    assert {name: peer["address"] for name, peer in others.items() if peer["address"] != name} == {
        "by-ansible": "192.0.2.5:2222",
        "by-ipv6": "[2001:db8::5]",
        "declared": "declared.lab.test",
        "bad-address": None,
        "undefined": None,
    }
    assert others.keys() & {"here", "printer", "tunnelled"} == {"tunnelled"}


def test_each_host_s_repos_are_read_with_its_own_variables(others):
    assert others["plain"]["teams"] == {"vision": {"users": ["bob", "carol"], "groups": []}}
    assert others["as-typed"]["teams"] == {"2024": {"users": [], "groups": ["ml vision"]}}


def test_another_host_s_mistake_only_makes_its_repos_unknown(others):
    unread = {name for name, peer in others.items() if peer["teams"] is None}
    assert unread == {"undefined", "failing", "no-list", "locked"}
