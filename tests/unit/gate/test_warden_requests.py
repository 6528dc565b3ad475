"""The gate's line to the warden."""

import stat

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.refusal import Refusal
from ansible_collections.gpugate.host.plugins.module_utils._gate.settings_file import SettingsFile
from ansible_collections.gpugate.host.plugins.module_utils._gate.warden import WardenDown, ask_warden
from ansible_collections.gpugate.host.plugins.module_utils._warden import switchboard


def ask(rig, verb, **arguments):
    return ask_warden(SettingsFile(rig.folder / "gate.json").current(), verb, **arguments)


def echo(repo, word):
    return [repo, word]


def refuse(_repo):
    raise GpugateError("no, and this is why.")


def test_the_socket_names_the_repo_and_a_request_cannot(rig):
    with rig.warden(echo=echo):
        assert ask(rig, "echo", word="w") == ["alpha", "w"]
        with pytest.raises(Refusal, match="failed on this request"):
            ask(rig, "echo", word="w", repo="beta")
        assert stat.S_IMODE((rig.folder / "warden.sock").stat().st_mode) == 0o600


@pytest.mark.parametrize(("verb", "words"), [("refuse", "this is why"), ("future", "run site.yml")])
def test_the_wardens_no_is_the_gates_refusal(rig, verb, words):
    with rig.warden(refuse=refuse), pytest.raises(Refusal, match=words):
        ask(rig, verb)


def test_another_account_gets_no_answer(rig, monkeypatch):
    monkeypatch.setattr(switchboard, "peer_uid", lambda _connection: 4321)
    with rig.warden(echo=echo), pytest.raises(WardenDown):
        ask(rig, "echo", word="w")


def test_with_no_warden_a_request_is_refused(rig):
    with pytest.raises(WardenDown, match="gpugate-warden"):
        ask(rig, "echo", word="w")


def test_a_socket_that_has_gone_is_made_again_unless_its_repo_is_going(rig, monkeypatch):
    def listens_after_two_turns():
        for _turn in range(2):
            again = duty.take_turn(Changes(check_mode=False))
        assert bool(again.readable) is paths.warden_socket("alpha").is_socket()
        return bool(again.readable)

    monkeypatch.setattr(paths, "RUN_DIR", rig.folder)
    duty = switchboard.Switchboard({}, "alpha")
    paths.gate_socket("alpha").touch()
    assert listens_after_two_turns()
    paths.warden_socket("alpha").unlink()
    assert listens_after_two_turns()
    paths.gate_socket("alpha").unlink()
    paths.warden_socket("alpha").unlink()
    assert not listens_after_two_turns()
