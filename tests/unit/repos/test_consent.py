import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._declare.stored import read_host_config
from ansible_collections.gpugate.host.plugins.module_utils._declare.variables import Repo
from ansible_collections.gpugate.host.plugins.module_utils._system import systemd

VISION, OTHER = Repo("vision", users=("alice",)), Repo("other")


def contents(machine):
    return {name: machine.path(name).read_text() for name in machine.files() if machine.path(name).is_file()}


@pytest.mark.parametrize("check_mode", [False, True])
@pytest.mark.parametrize("declared", [[OTHER], [Repo("vison"), OTHER], []], ids=["removed", "misspelt", "none"])
def test_a_busy_repo_is_not_removed_and_its_jobs_are_named(machine, declared, check_mode):
    machine.converge(VISION, OTHER)
    machine.start("vision", "train", 300)
    before = contents(machine)

    with pytest.raises(GpugateError, match=r"(?s)lacks vision,.*train in repo vision \(300 s.*gpugate_allow_stop=true"):
        machine.converge(*declared, check_mode=check_mode)

    assert (contents(machine), machine.signalled) == (before, [])


def test_an_idle_repo_goes_beside_a_busy_one(machine):
    machine.converge(VISION, OTHER)
    machine.start("vision", "train")
    machine.converge(VISION)
    assert (list(read_host_config().repos), machine.signalled) == (["vision"], [])


@pytest.mark.parametrize("remove", [lambda m: m.converge(allow_stop=True), lambda m: m.uninstall()])
def test_with_consent_each_job_gets_its_own_timeout(machine, remove):
    machine.converge(VISION)
    for name, seconds in {"plain": None, "slow": 900, "quick": 1}.items():
        machine.start("vision", name, seconds)
    remove(machine)
    assert sorted(machine.signalled) == [("plain", 10), ("quick", 1), ("slow", 900)]


def test_a_job_that_starts_as_its_repo_closes_is_spared_and_the_repo_opens_again(machine, monkeypatch):
    machine.converge(VISION)
    socket, acts = "gpugate-gate@vision.socket", []

    def act(verb, units):
        acts.append((verb, units))
        machine.start("vision", "late")

    monkeypatch.setattr(systemd, "running_units", lambda *units: {socket} & set(units))
    monkeypatch.setattr(systemd, "act", act)
    with pytest.raises(GpugateError, match="late in repo vision"):
        machine.converge()
    assert (acts, machine.signalled) == ([("stop", [socket]), ("start", [socket])], [])
