import pytest

from lab import Host


@pytest.fixture(scope="module")
def boot():
    """Boot lab hosts, as `boot(name, hardware="nvidia")`, that last until the test file ends."""
    hosts = set()

    def boot_host(name, hardware="nvidia"):
        hosts.add(Host(name))
        return Host(name).create(hardware)

    yield boot_host
    for host in hosts:
        host.destroy()
