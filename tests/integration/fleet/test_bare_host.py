"""A host without Docker or PyYAML, whose distribution is a folder of packages."""

import pytest

from lab.playbook import converge
from support.repos import everything

VARIABLES = {"gpugate_repos": [{"name": "team"}]}

# Packs the installed files again, so that the real engine can be installed with no network.
REPACK = r"""
set -e
mkdir -p /opt/distribution
for package in docker.io python3-yaml; do
    tree=/tmp/$package
    mkdir -p $tree/DEBIAN
    dpkg -L $package | while read -r path; do [ -d "$path" ] || [ ! -e "$path" ] || cp -a --parents "$path" $tree; done
    dpkg -s $package | grep -E '^(Package|Version|Architecture|Maintainer|Description):' > $tree/DEBIAN/control
    dpkg-deb -Znone --build $tree /tmp/$package.deb
done
mkdir -p /tmp/old/DEBIAN
sed 's/^Version.*/Version: 20.10.24+dfsg1-1/' /tmp/docker.io/DEBIAN/control > /tmp/old/DEBIAN/control
dpkg-deb --build /tmp/old /tmp/old.deb
systemctl stop docker.socket
dpkg --purge --force-depends docker.io python3-yaml
# apt refuses to work while other packages miss these two.
sed -i -E '/^Depends:/ s/ (docker.io|python3-yaml)[^,]*/ base-files/g' /var/lib/dpkg/status
rm -f /etc/apt/sources.list.d/*
echo 'deb [trusted=yes] file:/opt/distribution ./' > /etc/apt/sources.list
"""


def offer(host, engine):
    host.run(f"rm -f /opt/distribution/*; cp /tmp/{engine}.deb /tmp/python3-yaml.deb /opt/distribution")
    host.run("cd /opt/distribution && apt-ftparchive packages . > Packages")


@pytest.fixture(scope="module")
def host(boot):
    host = boot("bare", "amd")
    host.run(REPACK)
    return host


def test_check_mode_works_and_changes_nothing(host):
    before = everything(host)
    granted = {"gpugate_repos": [{"name": "team", "grants": ["rediacc.io/amd=gpu0"]}]}
    assert converge(host, granted, "--check", "--diff").says("Would install docker.io, python3-yaml")
    assert everything(host) == before


def test_an_old_distribution_gets_told_what_to_install(host):
    offer(host, "old")
    run = converge(host, VARIABLES, check=False)
    assert run.says("its distribution offers docker.io 20.10, and gpugate needs 26.1 or newer")
    assert run.says("Install docker-ce")
    assert host.run("dpkg -s docker.io", check=False).code


def test_the_distributions_engine_is_installed(host):
    offer(host, "docker.io")
    converge(host, VARIABLES)
    host.load_busybox("team")
    assert host.docker("team", "run --rm busybox echo works").stdout == "works\n"
