import pytest

from support.repos import grant, remove_containers

# With systemd's own naming, the slice of g-x would sit inside that of g.
REPOS = ("g", "g-x")


@pytest.fixture(scope="module")
def converged(restore):
    host = restore("grants", {"gpugate_repos": [{"name": repo} for repo in REPOS]})
    for repo in REPOS:
        host.load_busybox(repo)
    return host


@pytest.fixture
def host(converged):
    yield converged
    remove_containers(converged, *REPOS)
    grant(converged, {})
