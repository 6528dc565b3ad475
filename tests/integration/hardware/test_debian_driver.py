"""The plan of driver.yml with real apt on Debian's real lists, backports included. It needs no lab host."""

import os
import re

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._driver.boot import Boot, Signing
from ansible_collections.gpugate.host.plugins.module_utils._driver.packages import upstream
from support.drivers import V100, AptRoot, output

SUITE = "trixie"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
OPEN = ["nvidia-open-kernel-dkms", "nvidia-smi", "libcuda1", "linux-headers-amd64"]
OLD_KERNEL = "6.1.0-1-amd64"


@pytest.fixture(scope="module")
def apt(tmp_path_factory):
    mirror, *_others = os.environ.get("GPUGATE_LAB_MIRROR", "").split() or ["http://deb.debian.org/debian"]
    with pytest.MonkeyPatch.context() as patch:
        root = AptRoot(tmp_path_factory.mktemp("apt"), patch)
        areas = "main contrib non-free non-free-firmware"
        root.use(
            *(
                f"[signed-by={KEYRING} target=Packages] {mirror} {each} {areas}"
                for each in (SUITE, f"{SUITE}-backports")
            )
        )
        keep_only_what_is_related(root.folder / "var/lib/apt/lists")
        yield root


def keep_only_what_is_related(lists):
    """A simulation takes seconds over all of Debian."""
    relations = (f"--no-{kind}" for kind in ("suggests", "enhances", "conflicts", "breaks", "replaces"))
    related = set(output("apt-cache", "depends", "--recurse", *relations, *OPEN).splitlines())
    for file in lists.glob("*_main_*_Packages"):
        if "backports" not in file.name:
            stanzas = file.read_text().split("\n\n")
            kept = (each for each in stanzas if each.partition("\n")[0].removeprefix("Package: ") in related)
            file.write_text("\n\n".join(kept) + "\n")


def candidate(name):
    return re.search(r"Candidate: (\S+)", output("apt-cache", "policy", name))[1]


@pytest.fixture(scope="module")
def driver(apt):
    return upstream(candidate("libcuda1"))


def test_the_plan_is_what_apt_would_choose_by_itself_and_nothing_from_backports(apt, driver):
    installs = apt.plan(driver, OPEN, Boot((OLD_KERNEL,))).installs
    by_hand = re.findall(r"^Inst (\S+) \((\S+)", output("apt-get", "--simulate", "install", *OPEN), re.MULTILINE)
    assert installs == dict(by_hand)
    assert upstream(installs["nvidia-open-kernel-dkms"]) == driver


def test_a_backported_build_that_is_named_brings_its_own_kind(apt):
    backported = re.findall(r"\| +(\S+~bpo\S+) \|.*Packages", output("apt-cache", "madison", "libcuda1"))
    if not backported:
        pytest.skip("Debian has no backported driver at the moment")
    named = [f"libcuda1={backported[0]}" if name == "libcuda1" else name for name in OPEN]
    installs = apt.plan(upstream(backported[0]), named, Boot((OLD_KERNEL,))).installs
    assert {installs[name] for name in ("nvidia-open-kernel-dkms", "libnvidia-ml1")} == {backported[0]}
    assert installs["linux-headers-amd64"] == candidate("linux-headers-amd64")


def test_each_thing_that_would_cost_the_driver_is_named_at_once(apt, driver):
    with pytest.raises(GpugateError) as raised:
        apt.plan(driver, OPEN[:-1], Boot((OLD_KERNEL,), signing=Signing()), V100)
    for words in ("open kernel modules do not drive", "Secure Boot", f"Add linux-headers-{OLD_KERNEL}"):
        assert words in str(raised.value)
