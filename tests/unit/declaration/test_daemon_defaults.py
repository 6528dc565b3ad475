import base64

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._declare.findings import Findings
from ansible_collections.gpugate.host.plugins.module_utils._declare.settings import gather_declaration, read_section
from ansible_collections.gpugate.host.plugins.module_utils._declare.variables import RunSettings

BODY = base64.b64encode(b"\x30\x82\x00\x50" + bytes(80)).decode()
PEM = f"-----BEGIN CERTIFICATE-----\n{BODY[:64]}\n{BODY[64:]}\n-----END CERTIFICATE-----\n"


@pytest.mark.parametrize("typed", [PEM, [PEM], PEM.replace("\n", "\r\n"), PEM.replace("\n", " "), f"subject=x\n{PEM}"])
def test_a_certificate_is_the_same_however_its_lines_came(typed):
    assert read_section(RunSettings, {"registry_ca": typed}).registry_ca == (PEM,)


def test_ulimits_are_read_as_docker_and_compose_spell_them():
    typed = {"MEMLOCK": "unlimited", "stack": 8, "nofile": "1024:4096", "core": {"soft": 0, "hard": -1}}
    limits = {"memlock": (-1, -1), "stack": (8, 8), "nofile": (1024, 4096), "core": (0, -1)}
    assert read_section(RunSettings, {"default_ulimits": typed}).default_ulimits == limits


@pytest.mark.parametrize(
    ("name", "typed", "words"),
    [
        ("registry_ca", "/etc/ssl/ca.pem", "lookup"),
        ("registry_ca", PEM.replace(BODY[64:], ""), "whole text"),
        ("registry_ca", PEM.replace(BODY[64:], "A"), "whole text"),
        ("registry_ca", f"{PEM}-----BEGIN PRIVATE KEY-----", "private key"),
        ("default_ulimits", {"memlok": -1}, "Did you mean memlock"),
        ("default_ulimits", {"rtprio": 99}, "unknown key"),
        ("default_ulimits", {"nproc": "8M"}, "not a limit"),
        ("default_ulimits", {"stack": "2:1"}, "above the hard limit"),
        ("default_ulimits", {"nofile": -1}, "no container would start"),
        ("default_shm_size", 8, "with the unit"),
    ],
)
def test_a_mistake_is_named_with_its_cure(name, typed, words):
    with pytest.raises(GpugateError, match=words):
        read_section(RunSettings, {name: typed})


@pytest.mark.parametrize(
    ("typed", "ports"),
    [
        ({"registry_mirrors": ["http://localhost:5000", "https://mirror.example"]}, [5000]),
        ({"proxy": {"http": "http://a:s3cret@127.0.0.1", "no_proxy": "localhost"}}, [80]),
        ({"build_proxy": {"https": "socks5://[::1]", "http": "http://host:port"}}, [1080]),
    ],
)
def test_a_service_on_loopback_gets_a_warning_that_says_what_to_write(typed, ports):
    findings = Findings()
    gather_declaration({"repos": [], **typed}, findings)
    assert [f"add {port} to gpugate_host_ports" in each for port, each in zip(ports, findings.warnings)] == [True]
    assert (findings.mistakes, len(findings.warnings), "s3cret" in findings.warnings[0]) == ([], 1, False)
