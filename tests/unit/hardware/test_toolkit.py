import base64
import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._cards.machine import read_machine
from ansible_collections.gpugate.host.plugins.module_utils._cards.package_sources import (
    enabled_addresses,
    enabled_repositories,
)
from ansible_collections.gpugate.host.plugins.module_utils._cards.toolkit import (
    checked_key,
    is_settled,
    package_manager,
    prepare,
)
from ansible_collections.gpugate.host.plugins.module_utils._declare.settings import read_section
from ansible_collections.gpugate.host.plugins.module_utils._declare.variables import ToolkitRequest

GOOD = {"install": "auto", "version": None, "mirror": "http://mirror.test/toolkit/", "key_fingerprint": "ab12 " * 10}
BODY = b"\x04" + bytes(299)
KEY = b"\x99\x01\x2c" + BODY
FINGERPRINT = hashlib.sha1(KEY).hexdigest().upper()


def read_request(given):
    names = {name: "install_nvidia_toolkit" if name == "install" else f"nvidia_toolkit_{name}" for name in given}
    return read_section(ToolkitRequest, {names[name]: value for name, value in given.items()})


def armoured(data, headers=""):
    lines = base64.encodebytes(data).decode()
    return f"-----BEGIN PGP PUBLIC KEY BLOCK-----\n{headers}\n{lines}=AAAA\n-----END PGP PUBLIC KEY BLOCK-----\n"


@pytest.mark.parametrize("header", [b"\x99\x01\x2c", b"\xc6\xc0\x6c", b"\xc6\xff\x00\x00\x01\x2c"])
def test_a_key_passes_in_any_framing_and_only_the_checked_block_is_kept(header):
    data = header + BODY + b"\xb4\x02me" + b"\xce\x01\x04"
    fetched = "words\n" + armoured(data, "Version: 1\n") + armoured(b"\x98\x01\x04")
    assert checked_key(fetched.replace("\n", "\r\n"), FINGERPRINT, "URL") == armoured(data)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (armoured(b"\x98\x01\x04"), f"where only {FINGERPRINT} is trusted"),
        (armoured(KEY + b"\x98\x01\x04"), f"holds the key {FINGERPRINT} and "),
        (armoured(KEY + b"\x94\x01\x04"), "not an armoured OpenPGP public key"),
        (armoured(KEY[:-1]), "not an armoured OpenPGP public key"),
        ("<html>Sign in to the proxy</html>", "not an armoured OpenPGP public key"),
    ],
)
def test_anything_else_is_refused(text, message):
    with pytest.raises(GpugateError, match=message):
        checked_key(text, FINGERPRINT, "URL")


@given(st.binary(max_size=12))
def test_noise_is_refused(data):
    with pytest.raises(GpugateError):
        checked_key(armoured(data), FINGERPRINT, "URL")


@pytest.mark.parametrize(
    ("choice", "spellings"),
    [("true", [True, "true", "True", "yes", "on", 1]), ("false", [False, "FALSE", "no", "off"]), ("auto", [" Auto "])],
)
def test_spellings_of_the_choice(choice, spellings):
    assert {read_request({**GOOD, "install": spelling}).nvidia for spelling in spellings} == {choice}


def test_a_request_is_tidied():
    request = read_request({**GOOD, "version": "v1.20.0"})
    assert (request.version, request.mirror) == ("1.20.0-1", "http://mirror.test/toolkit")
    assert request.fingerprint == "AB12" * 10


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("version", "1.2"),
        ("version", "--purge"),
        ("mirror", "http://mirror.test /\ndeb [trusted=yes] http://other.test"),
        ("mirror", "https://me:secret@mirror.test"),
        ("mirror", "mirror.test"),
        ("key_fingerprint", "F796ECB0"),
    ],
)
def test_a_bad_request_names_its_variable(name, value):
    with pytest.raises(GpugateError, match=f"gpugate_nvidia_toolkit_{name}: ") as raised:
        read_request({**GOOD, name: value})
    assert "secret" not in str(raised.value)


def test_apt_entries():
    one_line = "# deb http://a /\n deb [ arch=amd64 signed-by=/k ] http://b/$(ARCH) /\ndeb-src http://c x y\n"
    assert enabled_addresses(one_line, is_deb822=False) == ["http://b/$(ARCH)", "http://c"]
    deb822 = "URIs: http://a\nEnabled: no\n\n# URIs: http://x\nTypes: deb\nuris: http://b\n http://c\n"
    assert enabled_addresses(deb822, is_deb822=True) == ["http://b", "http://c"]


def test_rpm_entries():
    assert enabled_repositories("[a]\nbaseurl=http://a/%20\n[b]\nbaseurl=http://b\nenabled=0\n") == {
        "a": "http://a/%20"
    }
    assert enabled_repositories("no section") == {}


@pytest.mark.parametrize(
    ("release", "name"),
    [
        ("ID=pop\nID_LIKE='ubuntu debian'", "apt"),
        ('ID="amzn"\nID_LIKE="fedora"', "dnf"),
        ('ID="opensuse-leap"\nID_LIKE="suse opensuse"', "zypper"),
    ],
)
def test_the_distribution_chooses_the_package_manager(root, put, release, name):
    put("/etc/os-release", release)
    assert package_manager(read_machine(root)).name == name


def test_another_distribution_must_bring_its_own_toolkit(root, put, program):
    put("/etc/os-release", "ID=arch")
    arguments = (read_machine(root), read_request({**GOOD, "install": True}), None, Changes(False))
    with pytest.raises(GpugateError, match="Install nvidia-container-toolkit-base its own way"):
        prepare(*arguments)
    program("nvidia-ctk", "true")
    assert prepare(*arguments) is None


def test_the_toolkit_is_settled_only_where_its_role_would_neither_act_nor_fail(root, put, program):
    def settled(**wishes):
        return is_settled(read_machine(root), read_request({**GOOD, "install": True, **wishes}))

    put("/etc/os-release", "ID=debian")
    program("dpkg", "echo amd64")
    program("dpkg-query", "exit 1")
    assert [settled(), settled(install=False)] == [False, True]
    program("dpkg-query", "printf 'installed 1.20.0-1'")
    assert [settled(), settled(version="1.20.0"), settled(version="1.17.8")] == [True, True, False]
