import re
from pathlib import Path

import pytest
import yaml

from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._declare.repos import Repo
from ansible_collections.gpugate.host.plugins.module_utils._migrate import stamp
from ansible_collections.gpugate.host.plugins.module_utils._migrate.stamp import OtherReleaseError, check_release


def stamped(release):
    stamp.STAMP.write(paths.RELEASE_STAMP, stamp.ReleaseStamp(release))


def test_the_stamp_is_the_collections_version():
    assert yaml.safe_load((Path(__file__).parents[3] / "galaxy.yml").read_text())["version"] == stamp.RELEASE


def test_a_bare_host_has_no_release_to_leave(machine):
    assert (check_release(only_reads=False), machine.migrate().actions) == (None, [])


@pytest.mark.parametrize("left", ["grants.json", "host.json", "agent.pyz"])
def test_any_trace_of_1_x_is_refused_by_readers_too(machine, left):
    for name in machine.install("1.0.1").files():
        if not name.endswith(left):
            machine.path(name).unlink()
    with pytest.raises(OtherReleaseError, match=r"runs gpugate 1\.x.* Run site\.yml"):
        check_release(only_reads=True)


@pytest.mark.parametrize("version", ["1.0.1", "1.1.0"])
def test_a_host_is_current_only_once_its_repos_are_in_service(machine, version):
    machine.install(version).migrate()
    with pytest.raises(OtherReleaseError, match="interrupted run"):
        check_release(only_reads=False)

    stamp.stamp_host(machine.converge(Repo("guest"), Repo("alpha"), Repo("fork")))

    assert check_release(only_reads=False) is None
    assert stamp.survey()["repos"] == ["alpha", "fork", "guest"]
    machine.uninstall(purge=True)
    assert (stamp.other_release(), [name for name in machine.files() if name.startswith(("/var", "/usr"))]) == (
        None,
        [],
    )


@pytest.mark.parametrize("harm", ["", "{", None])
def test_a_lost_stamp_calls_for_site_yml_and_for_no_migration(machine, harm):
    stamp.stamp_host(machine.converge(Repo("alpha")))
    machine.start("alpha", "train")
    paths.RELEASE_STAMP.unlink() if harm is None else paths.RELEASE_STAMP.write_text(harm)

    assert "Run site.yml" in check_release(only_reads=True)
    assert machine.migrate().actions == []
    stamp.stamp_host(Changes(check_mode=False))
    assert check_release(only_reads=False) is None


@pytest.mark.parametrize("release", ["2.2.9", "2.3.0", "2.3.2"])
def test_an_earlier_release_or_another_patch_is_read_and_not_changed(machine, monkeypatch, release):
    monkeypatch.setattr(stamp, "RELEASE", "2.3.1")
    stamped(release)
    assert f"runs gpugate {release}" in check_release(only_reads=True)
    with pytest.raises(OtherReleaseError):
        check_release(only_reads=False)
    assert machine.migrate().actions == []


@pytest.mark.parametrize("release", ["2.10.0", "3.0.0"])
def test_a_later_release_is_never_taken_back(machine, monkeypatch, release):
    monkeypatch.setattr(stamp, "RELEASE", "2.3.1")
    stamped(release)
    with pytest.raises(GpugateError, match=f"{re.escape(release)}.* Upgrade the gpugate.host collection"):
        stamp.survey()
