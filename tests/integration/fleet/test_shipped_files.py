"""The programs and the list of shared folders. A run skips `copy` only where they are exactly right."""

import pytest

from lab.playbook import play
from support.hardware import role

FOLDER, LIST = "/usr/local/lib/gpugate", "/etc/gpugate/shared-directories"
GATE = f"{FOLDER}/gate.pyz"
SHIP = [{"gpugate.host.program": {"name": "gate"}, "register": "shipped"}, role("persistenced")]


@pytest.fixture(scope="module")
def host(boot):
    host = boot("shipped", "none")
    play({host: {}}, SHIP)
    return host


def state(host):
    return host.run(f"stat -c '%n %F %U %G %a' {FOLDER} {GATE} /etc/gpugate {LIST}; sha1sum {GATE} {LIST}").stdout


def test_files_in_place_cost_no_module_call(host):
    run = play(
        {host: {}}, [*SHIP, {"ansible.builtin.debug": {"msg": "{{ shipped.checksum }}  {{ shipped.dest }}"}}], "-vvv"
    )
    assert (run.changed, run.module_calls) == (0, 0)
    assert run.says(host.run(f"sha1sum {GATE}").stdout)
    assert host.read(LIST).splitlines()[1:] == ["# format: 1", "/run/nvidia-persistenced", "/run/nvidia-fabricmanager"]


@pytest.mark.parametrize(
    ("harm", "shown"),
    [
        (f"chmod 666 {GATE}; chmod 777 /etc/gpugate", ["- mode: '0666'", "- mode: '0777'"]),
        (f"chown alice {GATE}; chgrp bob {LIST}", ["+ owner: 0", "+ group: 0"]),
        (f"sed -i s/swarm/SWARM/ {GATE}; echo /run/more >> {LIST}", [f"+++ after: {LIST}", "-/run/more"]),
        (f"chown alice {FOLDER}; mv {LIST} /tmp/list; ln -s /tmp/list {LIST}", ["+ owner: 0"]),
    ],
    ids=["mode", "owner", "content", "folder and link"],
)
def test_what_differs_is_predicted_and_mended(host, harm, shown):
    right = state(host)
    host.run(harm)
    harmed = state(host)

    predicted = play({host: {}}, SHIP, "--check", "--diff")
    assert (predicted.changed, state(host)) == (2, harmed)
    assert [words for words in shown if not predicted.says(words)] == []
    assert (play({host: {}}, SHIP).changed, state(host)) == (2, right)


def test_sudo_without_pipelining_serves_too(host):
    right = state(host)
    host.run(
        f"rm -r {FOLDER}; echo 'carol ALL=NOPASSWD: ALL' > /etc/sudoers.d/carol;"
        "install -D -o carol /root/.ssh/authorized_keys /home/carol/.ssh/authorized_keys"
    )
    carol = {"ansible_user": "carol", "ansible_become": True, "ansible_pipelining": False}
    assert (play({host: carol}, SHIP).changed, state(host)) == (1, right)
    assert play({host: carol}, SHIP, "-vvv").module_calls == 0


def test_a_folder_that_is_not_plainly_a_path_is_refused(host):
    before = state(host)
    run = play({host: {"persistenced_directories": ["/run/a", "/run", "/run/b\n/etc/c"]}}, SHIP[1:], check=False)
    assert run.says("'/run' must be an absolute path")
    assert run.says(r"'/run/b\n/etc/c' must be an absolute path")
    assert state(host) == before
