import pytest

from support.fake_pool import PoolHost


@pytest.fixture
def host(tmp_path):
    with PoolHost(tmp_path) as host:
        host.declare([0, 1], {"a": 2, "b": 2, "c": 1})
        yield host
