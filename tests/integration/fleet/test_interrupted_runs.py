import os
import signal
import subprocess

from lab import playbook
from lab.process import PROJECT
from support.repos import GPU0, set_up, use

REPOS = [{"name": "team", "users": ["alice"], "grants": [GPU0]}]
VARIABLES = {"gpugate_repos": REPOS}


def interrupt_after_first_change(inventory):
    """Run site.yml, and kill it as soon as a task reports a change. Return whether one did."""
    command = [playbook.BIN / "ansible-playbook", "-i", inventory, "site.yml"]
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(command, cwd=PROJECT, env=os.environ | {"ANSIBLE_NOCOLOR": "1"}, **options) as run:
        for line in run.stdout:
            if line.startswith("changed:"):
                os.killpg(run.pid, signal.SIGKILL)
                return True
        assert run.wait() == 0
    return False


def test_a_run_killed_after_each_change_in_turn_is_completed(boot, tmp_path):
    host = boot("interrupted")
    (tmp_path / "hosts.yml").write_text(playbook.inventory({host: VARIABLES}))

    interruptions = 0
    while interrupt_after_first_change(tmp_path / "hosts.yml"):
        interruptions += 1
        assert interruptions < 15

    assert interruptions > 3
    host.load_busybox("team")
    assert use(host, "team", GPU0, "/dev/nvidia0") == "open"
    assert playbook.converge(host, VARIABLES, "-vvv").module_calls <= 8

    # Inside the one task that does the most: each of these programs kills the module at its first call.
    repos = [{"name": "next", "users": ["bob"], "ports": 8100}]
    for program, argument in (
        ("systemctl", "stop"),
        ("gpasswd", "bob"),
        ("systemctl", "daemon-reload"),
        ("systemctl", "start"),
    ):
        trap = f'case " $* " in *" {argument} "*) rm $0; kill -9 $PPID; exit;; esac'
        host.write(f"/usr/local/bin/{program}", f'#!/bin/sh\n{trap}\nexec /usr/bin/{program} "$@"\n', "755")
        assert set_up(host, repos, check=False).count("failed") == 1
        assert host.run(f"test -e /usr/local/bin/{program}", check=False).code

    set_up(host, repos)
    assert set_up(host, repos).changed == 0
    assert host.docker("next", "version -f '{{.Server.Version}}'", user="bob").stdout.startswith("26.1")
    assert host.run("find /run/gpugate /etc/gpugate /etc/systemd -name '*team*'").stdout == ""
