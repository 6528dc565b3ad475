import pytest

from lab import Host, snapshot
from lab.playbook import converge
from support.gate_host import VARIABLES

DATASETS = """
mkdir -p /data/sets/cats /data/sets/mounted /opt/private
echo meow > /data/sets/cats/1
mount -t tmpfs tmpfs /data/sets/mounted
echo woof > /data/sets/mounted/1
echo secret > /opt/private/file
"""


@pytest.fixture(scope="package")
def host():
    host = Host("gate")
    try:
        snapshot.restore(host).run(DATASETS)
        converge(host, VARIABLES)
        host.load_busybox("alpha")
        yield host
    finally:
        host.destroy()
