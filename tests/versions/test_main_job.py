"""A host's life, with the playbooks of a built package."""

import html
import json
from datetime import date

import pytest

from lab import Host
from lab.playbook import play
from support.repos import GPU0, GPU1, exclusive, kernel_verdict, use

# Before 2.19, Ansible fills in the templates in any text that it does not know to be somebody else's.
ODD_NAME = "A100 {{ 6 * 7 }}"

# 2.16.20 says this of the task that it adds itself to any role with an argument spec.
ANSIBLES_OWN_WARNING = "WARNING]: Using a mapping for `action`"


@pytest.fixture
def host():
    lab_host = Host("versions")
    try:
        yield lab_host.create()
    finally:
        lab_host.destroy()


def test_a_host_is_set_up_changed_reported_on_and_cleared(host, installed, tmp_path):
    def run(playbook, repos, *arguments):
        declared = {"gpugate_repos": repos, "gpugate_on_revoke": "Stop", "gpugate_revoke_grace_seconds": 5}
        # The other host is never asked, but its members are listed on this one.
        hosts = {host: declared, Host("other"): {"gpugate_repos": first}}
        done = play(hosts, f"gpugate.host.{playbook}", "--limit", "versions,localhost", *arguments, **installed)
        assert "WARNING]" not in done.output.replace("[WARNING]: versions", "").replace(ANSIBLES_OWN_WARNING, "")
        return done

    first = [{"name": "team", "users": ["alice"], "ports": 8100, "grants": [exclusive(GPU0)]}]
    run("validate", first)
    assert run("site", first).changed
    host.load_busybox("team")
    assert use(host, "team", GPU0, "/dev/nvidia0") == "open"

    moved = [first[0] | {"grants": [{"device": GPU1, "until": date(2099, 1, 4)}]}]
    assert run("grants", moved).changed == 1
    assert use(host, "team", GPU1, "/dev/nvidia1") == "open"
    assert kernel_verdict(host, "team", "/dev/nvidia0") == "fenced"
    assert run("site", moved).changed == 0

    run("site", [*first, {"name": "later"}], "--tags", "grants")
    assert use(host, "team", GPU0, "/dev/nvidia0") == "open"
    assert host.run("test -e /run/gpugate/later.sock", check=False).code
    run("site", [*moved, {"name": "later"}], "--skip-tags", "grants")
    assert use(host, "team", GPU0, "/dev/nvidia0") == "open"
    host.run("test -S /run/gpugate/later.sock")

    machine = json.loads(host.read("/var/lib/lab/machine.json"))
    machine["cards"][1]["name"] = ODD_NAME
    host.write("/var/lib/lab/machine.json", json.dumps(machine))
    files = {form: tmp_path / f"report.{form}" for form in ("json", "html", "csv")}
    report = run("report", first, *(f"--extra-vars=gpugate_report_{form}={file}" for form, file in files.items()))
    assert report.says(f"team: {GPU0} (exclusive)") and report.says(ODD_NAME)
    assert json.loads(files["json"].read_text())["hosts"][0]["cards"][1]["name"] == ODD_NAME
    assert ODD_NAME in html.unescape(files["html"].read_text())
    assert files["csv"].read_text().count(",")

    run("uninstall", first)
    assert host.run("test -e /run/gpugate/team.sock", check=False).code
