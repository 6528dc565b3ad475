import pytest

from lab import Host, caches, snapshot

# The two workers take the files in order. They end together if the short files come last, and the gate's files share
# a host if they come one after another.
LAST_FOLDERS = {"gate": 1, "status": 2, "images": 3}


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: LAST_FOLDERS.get(item.path.parent.name, 0))


@pytest.fixture(scope="session", autouse=True)
def lab_caches():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in caches.environment().items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="module")
def reserve():
    """Name lab hosts, which are removed when the test file ends."""
    hosts = set()

    def reserve_host(name):
        hosts.add(Host(name))
        return Host(name)

    yield reserve_host
    for host in hosts:
        host.destroy()


@pytest.fixture(scope="module")
def boot(reserve):
    """`boot(name, hardware="nvidia")` gives a host that has never seen gpugate."""
    return lambda name, hardware="nvidia": reserve(name).create(hardware)


@pytest.fixture(scope="module")
def restore(reserve):
    """`restore(name)` gives a host on which site.yml has installed everything and declared no repo."""
    return lambda name, variables=snapshot.NO_REPOS: snapshot.restore(reserve(name), variables)
