import os
import stat
from types import SimpleNamespace

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._declare.variables import Repo
from ansible_collections.gpugate.host.plugins.module_utils._repos.damage import _is_for_root_alone
from ansible_collections.gpugate.host.plugins.module_utils._system import systemd


def modes(*places):
    return [stat.S_IMODE(place.stat().st_mode) for place in places]


def test_a_run_opens_the_sockets_folder_and_takes_back_what_others_can_write(machine):
    machine.converge(Repo("a"))
    store = machine.put("/var/lib/gpugate/claims.json")
    harm = {paths.RUN_DIR: 0o700, paths.STATE_DIR: 0o777, store: 0o4666, paths.repo_config_dir("a"): 0o775}
    for place, mode in harm.items():
        place.chmod(mode)

    assert f"give {store} to root, with mode 644" in machine.converge(Repo("a"), check_mode=True).actions
    assert modes(*harm) == list(harm.values())
    machine.converge(Repo("a"))
    assert modes(*harm) == [0o755, 0o750, 0o644, 0o755]


def test_a_link_and_a_strangers_file_among_the_stores_are_left_alone(machine):
    machine.converge(Repo("a"))
    theirs = machine.put("/var/lib/gpugate/theirs.json")
    theirs.chmod(0o666)
    (paths.STATE_DIR / "claims.json").symlink_to(theirs)
    machine.converge(Repo("a"))
    assert modes(theirs) == [0o666]


def test_state_that_the_operator_has_closed_to_readers_stays_closed(machine):
    machine.converge(Repo("a"))
    paths.STATE_DIR.chmod(0o700)
    machine.converge(Repo("a"))
    assert modes(paths.STATE_DIR) == [0o700]


@pytest.mark.parametrize(
    ("mode", "gid", "attributes", "is_closed"),
    [
        (0o700, 50, [], True),
        (0o750, 0, [], True),
        (0o750, 50, [], False),
        (0o750, 0, ["system.posix_acl_access"], False),
        (0o711, 0, [], False),
    ],
)
def test_a_folder_is_closed_only_if_no_group_or_access_list_leads_in(monkeypatch, mode, gid, attributes, is_closed):
    monkeypatch.setattr(os, "listxattr", lambda _folder: attributes)
    folder = SimpleNamespace(stat=lambda: SimpleNamespace(st_mode=mode, st_uid=0, st_gid=gid))
    assert _is_for_root_alone(folder) is is_closed


def test_a_masked_unit_comes_with_its_cure(monkeypatch):
    def refuse(*_arguments):
        raise GpugateError("Failed to start gpugate-gate@a.socket: Unit gpugate-gate@a.socket is masked.")

    monkeypatch.setattr(systemd, "systemctl", refuse)
    with pytest.raises(GpugateError, match=r"Run `systemctl unmask gpugate-gate@a\.socket`"):
        systemd.act("start", ["gpugate-gate@a.socket"])
