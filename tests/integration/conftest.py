import pytest

from lab import Host, caches

# The two workers take the files in order. They end together if the short files come last, and the gate's files share
# a host if they come one after another.
LAST_FOLDERS = {"gate": 1, "status": 2, "images": 3}


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: LAST_FOLDERS.get(item.path.parent.name, 0))


@pytest.fixture(scope="session", autouse=True)
def lab_caches(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in caches.environment(tmp_path_factory.mktemp("payloads")).items():
            patch.setenv(name, value)
        yield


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
