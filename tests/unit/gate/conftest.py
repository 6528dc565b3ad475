import tempfile

import pytest

from support.gate import Rig


@pytest.fixture
def rig():
    # pytest's own folders are too long for socket paths.
    with tempfile.TemporaryDirectory() as folder, Rig(folder) as running:
        yield running
