"""Layers are stored once on XFS, which only a kernel of its own can mount. The repo `a` has a disk quota."""

import pytest

from lab import caches
from lab.playbook import converge
from lab.process import eventually
from lab.vm import VirtualMachine

REPOS = [{"name": "a", "limits": {"disk": "400M"}}, {"name": "b"}, {"name": "c"}]
# Beside busybox, it has two large files and three hundred small ones.
PREPARE = """
mkfs.xfs -q /dev/vdb; mount --mkdir -o prjquota /dev/vdb /srv/gpugate
cp -a /opt/lab/busybox /tmp/image; cd /tmp/image; mkdir data
for name in one two; do head -c 12000001 /dev/urandom > data/$name; done
head -c 3000000 /dev/urandom | split --bytes 10000 - data/small
tar -cf /tmp/image.tar .
"""
SUMS = "sh -c 'cat /data/* /bin/busybox | md5sum'"


@pytest.fixture(scope="module")
def vm():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in caches.environment().items():
            patch.setenv(name, value)
        vm = VirtualMachine("layers")
        try:
            vm.create()
            vm.run(f"set -e; {PREPARE}")
            converge(vm, {"gpugate_repos": REPOS})
            yield vm
        finally:
            print(vm.console())
            vm.destroy()


def used(vm, folder="/srv/gpugate"):
    return int(vm.run(f"sync; df --output=used --block-size=1 {folder}").stdout.split()[1])


def test_one_image_in_three_repos_takes_little_more_room_than_in_one(vm):
    vm.run("for repo in a b c; do docker -H unix:///run/gpugate/engine/$repo.sock ps & done; wait", timeout=300)
    # The warden is held back until the container runs, so that the sharing happens under it.
    vm.run("systemctl kill --kill-whom=main --signal=STOP gpugate-warden")
    empty = used(vm)
    vm.docker("a", "import /tmp/image.tar model", direct=True)
    one, charged = used(vm) - empty, used(vm, "/srv/gpugate/a")
    for repo in "bc":
        vm.docker(repo, "import /tmp/image.tar model", direct=True)
    vm.docker("c", "run -d --name job --net none model sh -c 'exec 3< /data/one; sleep 9999'", direct=True)
    assert used(vm) - empty > 2.9 * one

    vm.run("systemctl kill --kill-whom=main --signal=CONT gpugate-warden")
    eventually(lambda: "store 2 layers" in vm.run("journalctl -u gpugate-warden").stdout, "the sharing", 300)

    three = used(vm) - empty
    print(f"One repo: {one} bytes. Three: {three}, or {three / one:.3f} times as much.")
    assert three <= 1.2 * one
    assert used(vm, "/srv/gpugate/a") == pytest.approx(charged, rel=0.02)
    vm.docker("a", "rmi model", direct=True)
    original = vm.run("cd /tmp/image; cat data/* bin/busybox | md5sum").stdout
    assert vm.docker("c", f"exec job {SUMS}", direct=True).stdout == original
