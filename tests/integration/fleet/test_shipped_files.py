"""The programs and the list of shared folders. A run skips `copy` only where they are exactly right."""

import pytest

from lab.playbook import play
from support.hardware import role

FOLDER, LIST = "/usr/local/lib/gpugate", "/etc/gpugate/shared-directories"
PROGRAM = f"{FOLDER}/refresher.pyz"
SHIP = [role("cdi_refresh"), role("persistenced")]


@pytest.fixture(scope="module")
def host(boot):
    """Its files were shipped through sudo with no pipelining."""
    host = boot("shipped", "none")
    host.run(
        "echo 'carol ALL=NOPASSWD: ALL' > /etc/sudoers.d/carol;"
        "install -D -o carol /root/.ssh/authorized_keys /home/carol/.ssh/authorized_keys"
    )
    play({host: {"ansible_user": "carol", "ansible_become": True, "ansible_pipelining": False}}, SHIP)
    return host


def state(host):
    files = f"{PROGRAM} {LIST}"
    return host.run(f"stat -c '%n %F %U %G %a' {FOLDER} /etc/gpugate {files}; sha1sum {files}").stdout


def test_files_in_place_are_not_copied(host):
    run = play({host: {}}, SHIP, "-vvv")
    assert (run.changed, run.says("ansible/modules/")) == (0, False)
    assert host.read(LIST).splitlines()[1:] == ["# format: 1", "/run/nvidia-persistenced", "/run/nvidia-fabricmanager"]


@pytest.mark.parametrize(
    ("harm", "shown"),
    [
        (f"chmod 666 {PROGRAM}; chmod 777 /etc/gpugate", ["- mode: '0666'", "- mode: '0777'"]),
        (f"chown alice {PROGRAM}; chgrp bob {LIST}", ["+ owner: 0", "+ group: 0"]),
        (f"sed -i s/driver/DRIVER/ {PROGRAM}; echo /run/more >> {LIST}", [f"--- before: {LIST}", "-/run/more"]),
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


def test_a_folder_that_is_not_plainly_a_path_is_refused(host):
    before = state(host)
    run = play({host: {"persistenced_directories": ["/run/a", "/run", "/run/b\n/etc/c"]}}, SHIP[1:], check=False)
    assert run.says("'/run' must be an absolute path")
    assert run.says(r"'/run/b\n/etc/c' must be an absolute path")
    assert state(host) == before
