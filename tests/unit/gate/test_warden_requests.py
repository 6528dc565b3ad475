"""The gate's line to the warden."""

import stat

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.refusal import Refusal
from ansible_collections.gpugate.host.plugins.module_utils._gate.settings_file import SettingsFile
from ansible_collections.gpugate.host.plugins.module_utils._gate.warden import WardenDown, ask_warden
from ansible_collections.gpugate.host.plugins.module_utils._warden import requests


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
    monkeypatch.setattr(requests, "peer_uid", lambda _connection: 4321)
    with rig.warden(echo=echo), pytest.raises(WardenDown):
        ask(rig, "echo", word="w")


def test_with_no_warden_a_request_is_refused(rig):
    with pytest.raises(WardenDown, match="gpugate-warden"):
        ask(rig, "echo", word="w")


def test_a_socket_that_has_gone_is_made_again(rig):
    switchboard = requests.Switchboard({}, lambda repo: rig.folder / repo / "warden.sock")
    switchboard.listen_for(["alpha"])
    (rig.folder / "alpha/warden.sock").unlink()
    switchboard.listen_for(["alpha"])
    assert (rig.folder / "alpha/warden.sock").is_socket()
    switchboard.listen_for([])
