import pytest

from support.fake_host import FakeHost


@pytest.fixture
def host(tmp_path):
    with FakeHost(tmp_path) as host:
        yield host
