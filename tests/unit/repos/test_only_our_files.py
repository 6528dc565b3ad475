"""gpugate deletes and overwrites only what it can tell is its own."""

import contextlib
import itertools
import json
import random

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base import changes, paths
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._cards.inventory import record_inventory
from ansible_collections.gpugate.host.plugins.module_utils._cards.machine import read_machine
from ansible_collections.gpugate.host.plugins.module_utils._declare.variables import Repo
from ansible_collections.gpugate.host.plugins.module_utils._repos.storage import repo_folder
from ansible_collections.gpugate.host.plugins.module_utils._system.mounts import Mount

STRANGERS = (
    *("/etc/gpugate/notes.txt", "/etc/gpugate/repos/a.bak/daemon.json", "/etc/gpugate/repos/a/ca.pem"),
    *("/var/lib/gpugate/ledger.json.bak", "/var/lib/gpugate/audit.log.1", "/usr/local/lib/gpugate/mine.sh"),
    *("/var/lib/gpugate/usage/2027-01.csv", "/var/lib/gpugate/history/notes.log"),
    *("/srv/gpugate/www/gpugate.json", "/srv/gpugate/www/workspace/index.html", "/srv/gpugate/notes.txt"),
    *("/etc/systemd/system/gpugate-engine@a.service.d/override.conf", "/etc/needrestart/conf.d/mine.conf"),
    *("/data/folder/file", "/data/file", "/data/folder.prom/file", "/data/file.prom"),
)
PLACES = {
    "inventory_path": ["/data/ours.json"] * 4 + ["/data/folder", "/data/file", "/etc", "/"],
    "metrics_file": ["/data/ours.prom"] * 4 + ["/data/folder.prom", "/data/file.prom"],
}


@pytest.mark.parametrize("seed", range(8))
def test_no_run_touches_a_strangers_file_wherever_it_is_pointed_or_fails(machine, monkeypatch, seed):
    pick, strangers = random.Random(seed), [machine.put(path) for path in STRANGERS]
    do = changes.Changes.do

    def fail_in_time(self, *action):
        if not next(countdown):
            raise GpugateError("Failed.")
        do(self, *action)

    monkeypatch.setattr(changes.Changes, "do", fail_in_time)
    for _run in range(10):
        countdown = itertools.count(pick.choice([-1, pick.randrange(25)]), -1)
        places = {name: pick.choice(choices) for name, choices in PLACES.items()}
        repos = pick.sample(["a", "b"], pick.randrange(3))
        with contextlib.suppress(GpugateError):
            if pick.random() < 0.3:
                machine.uninstall(purge=pick.random() < 0.7, **places)
            else:
                machine.converge(*map(Repo, repos), purge_repos=sorted({"a", "b", "www"} - {*repos}), **places)
        assert [file.read_text() for file in strangers] == ["somebody's own\n"] * len(strangers)
    assert not [command for command in machine.commands if "a.bak" in " ".join(command)]


def test_a_purge_leaves_nothing_of_ours_and_a_second_has_nothing_to_do(machine):
    before = machine.files()
    machine.converge(Repo("a", users=("alice",)), Repo("b", fork_of="a"))
    for record in ("usage/totals.json", "usage/.2027-01-04.json.new", "history/a.log", "history/gone.log.1"):
        machine.put(f"/var/lib/gpugate/{record}", '{"format": 1, "ns": 1}')
    inventory = machine.path("/etc/rediacc/gpu/inventory.json")
    record_inventory(read_machine(machine.path("/nothing")), inventory, 5, changes.Changes(False))

    assert machine.uninstall(purge=True).warnings == []

    assert ({file for file in machine.files() if not file.startswith("/nothing")}, machine.groups) == (before, {})
    assert machine.uninstall(purge=True).actions == []


@pytest.mark.parametrize(("path", "found"), [("/data/folder", "a folder"), ("/data/folder/file", "a file")])
def test_something_else_at_the_inventorys_path_is_refused_and_named(machine, path, found):
    file = machine.put("/data/folder/file")
    with pytest.raises(GpugateError, match=f"is {found}, and not gpugate's inventory"):
        machine.converge(Repo("a"), inventory_path=path)
    with pytest.raises(GpugateError, match="Set gpugate_inventory_path to a file of its own"):
        record_inventory(read_machine(machine.path("/nothing")), machine.path(path), 5, changes.Changes(False))
    assert "is left alone" in machine.uninstall(inventory_path=path).warnings[0]
    assert (file.read_text(), paths.HOST_CONFIG.exists()) == ("somebody's own\n", False)


def test_another_program_called_gpugate_is_neither_replaced_nor_removed(machine):
    command = machine.put("/usr/local/bin/gpugate")
    with pytest.raises(GpugateError, match="not gpugate's command"):
        machine.converge(Repo("a"))
    machine.uninstall()
    assert command.read_text() == "somebody's own\n"


def test_somebodys_own_completion_stays_and_stops_no_run(machine):
    own = machine.put("/usr/local/share/zsh/site-functions/_gpugate")
    assert any("not gpugate's completion" in each for each in machine.converge(Repo("a")).warnings)
    assert paths.BASH_COMPLETION.exists()
    machine.uninstall()
    assert (own.read_text(), paths.BASH_COMPLETION.exists()) == ("somebody's own\n", False)


def test_a_copy_of_a_repos_settings_is_not_taken_for_a_repo(machine):
    machine.converge(Repo("a"))
    copy = machine.put("/etc/gpugate/repos/a-old/gate.json", json.dumps({"repo": "a"}))
    assert not [action for action in machine.converge(Repo("a")).actions if "a-old" in action]
    assert copy.exists()


def test_a_purge_spares_what_is_mounted_or_was_put_in_a_repos_folder(machine, monkeypatch):
    machine.converge(Repo("a"))
    dataset, backup = machine.put("/srv/gpugate/a/workspace/dataset/1"), machine.put("/srv/gpugate/a/backup.tar")
    with monkeypatch.context() as patch, pytest.raises(GpugateError, match="workspace/dataset is a mount"):
        patch.setattr(repo_folder, "read_mounts", lambda: {str(dataset.parent): Mount("ext4", "8:1", "/datasets")})
        machine.converge(purge_repos=["a"])
    assert dataset.exists()

    assert any("did not put backup.tar in it" in each for each in machine.converge(purge_repos=["a"]).warnings)
    assert list(backup.parent.iterdir()) == [backup]
