"""Real apt, dnf and zypper install a stand-in package from a signed repository that the lab serves."""

import pytest

from support.hardware import (
    ALL_STEPS,
    MIRROR,
    NVIDIA_SPEC,
    TAKE_INVENTORY,
    exists,
    recorded,
    role,
    run_tasks,
    snapshot,
)

PACKAGE = "nvidia-container-toolkit-base"
TOOLKIT = [role("nvidia_toolkit")]
OWN_LIST = "/etc/apt/sources.list.d/gpugate-nvidia-container-toolkit.list"
OLD_LIST = "/etc/apt/sources.list.d/old.list"
SITE = "/run/lab-outside/toolkit"


@pytest.fixture(scope="module")
def lab(boot):
    host = boot("toolkit", "nvidia-no-toolkit")
    fingerprint = host.run("lab-repository deb rpm").stdout.strip()
    host.run(f"cp -a {SITE} /opt/toolkit; cp -L /etc/os-release /opt/; rm -f /etc/apt/sources.list")
    return host, fingerprint


@pytest.fixture
def host(lab):
    """A host with two cards, a driver, and no trace of the toolkit."""
    lab[0].run(
        f"""
        systemctl disable --now nvidia-cdi-refresh.path nvidia-cdi-refresh.service
        dpkg --purge {PACKAGE}; rpm --erase {PACKAGE}; rpm --erase --allmatches gpg-pubkey
        rm -rf /etc/apt/sources.list.d/* /etc/apt/keyrings/* /etc/yum.repos.d/* /etc/zypp/repos.d/* /etc/cdi /run/cdi
        rm -rf {SITE} /var/cache/dnf /var/cache/zypp /var/lib/apt/lists/outside* /etc/redhat-release
        cp -a /opt/toolkit {SITE}; cp --remove-destination /opt/os-release /etc/
        lab-hardware restore-card 0; lab-hardware restore-card 1
        """
    )
    return lab[0]


@pytest.fixture
def install(host, lab):
    def run(tasks=TOOLKIT, *arguments, **options):
        return run_tasks(host, tasks, *arguments, **{"nvidia_toolkit_key_fingerprint": lab[1], **options})

    return run


def deb_version(host):
    return host.run(f"dpkg-query --show --showformat='${{Version}}' {PACKAGE}", check=False).stdout


def old_entry(options=""):
    return f"deb {options} {MIRROR}/stable/deb/$(ARCH) /\n"


def test_auto_predicts_installs_and_then_needs_no_network(host, install):
    told = {"ansible.builtin.assert": {"that": "cdi_specs_result is changed"}}
    before = snapshot(host)
    prediction = install([*ALL_STEPS, told], "--check", "--diff")
    assert prediction.says(f"apt would install {PACKAGE}")
    assert snapshot(host) == before

    install(ALL_STEPS)
    assert deb_version(host) == "1.20.0-1"
    assert "nvidia.com/gpu=0" in recorded(host)["cdi_devices"]
    assert not exists(host, "/run/cdi/nvidia.yaml")
    assert not exists(host, "/etc/docker/daemon.json")

    host.run(f"rm -r {SITE}")
    again = install(ALL_STEPS[:3], "-vvv")
    assert again.changed == 0
    assert again.module_calls <= 5


def test_false_installs_nothing_and_leaves_a_spec_grantable(host, install):
    spec = "{cdiVersion: 0.5.0, kind: nvidia.com/gpu, devices: [{name: '7', containerEdits: {env: [A=b]}}]}"
    host.write(NVIDIA_SPEC, spec)
    install(ALL_STEPS, install_nvidia_toolkit="False")
    assert deb_version(host) == ""
    assert host.read(NVIDIA_SPEC) == spec
    assert "nvidia.com/gpu=7" in recorded(host)["cdi_devices"]


def test_only_true_installs_where_there_is_no_card(host, install):
    host.run("lab-hardware remove-card 0; lab-hardware remove-card 1")
    assert install(install_nvidia_toolkit="auto").changed == 0
    install(install_nvidia_toolkit=True)
    assert deb_version(host) == "1.20.0-1"


def test_a_pin_downgrades_and_a_toolkit_with_no_refresh_unit_converges(host, install):
    host.run(f"dpkg --install {SITE}/stable/deb/*/*1.20.0*.deb")
    install(ALL_STEPS, nvidia_toolkit_version="1.17.8")
    assert deb_version(host) == "1.17.8-1"
    assert not exists(host, "/usr/lib/systemd/system/nvidia-cdi-refresh.service")
    assert "nvidia.com/gpu=0" in recorded(host)["cdi_devices"]


def test_the_install_waits_for_a_container_that_its_reload_would_harm(host, install):
    # Docker offers --gpus when it finds this program.
    host.write("/usr/local/bin/nvidia-container-runtime-hook", "#!/bin/sh\n", "755")
    host.run("docker import /opt/lab/busybox.tar busybox; docker run -d --name legacy --gpus all busybox sleep 1d")
    try:
        assert install(check=False).says("they use --gpus or the nvidia runtime: legacy. Wait until they end")
        assert deb_version(host) == ""
        install(allow_reload=True)
        assert deb_version(host) == "1.20.0-1"
    finally:
        host.run("docker rm -f legacy; rm /usr/local/bin/nvidia-container-runtime-hook")


def test_an_interrupted_install_is_completed(host, install):
    host.run(f"dpkg --unpack {SITE}/stable/deb/*/*1.20.0*.deb")
    install()
    assert "install ok installed" in host.run(f"dpkg --status {PACKAGE}").stdout


def test_another_key_is_refused_before_anything_changes(host, install, lab):
    before = snapshot(host)
    run = install(nvidia_toolkit_key_fingerprint="AB" * 20, check=False)
    assert run.code
    assert run.says(f"holds the key {lab[1]}, where only {'AB' * 20} is trusted")
    assert snapshot(host) == before


def test_a_forged_index_is_refused_and_apt_is_left_working(host, install):
    host.run(f"sed -i 's/^Date: .../Date: Xxx/' {SITE}/stable/deb/*/InRelease")
    run = install(check=False)
    assert run.says("apt cannot use the toolkit's repository")
    assert deb_version(host) == ""
    assert not exists(host, OWN_LIST)
    host.run("apt-get update")


def test_a_working_entry_with_another_keyring_is_reused(host, install):
    host.run(f"cp {SITE}/gpgkey /etc/apt/keyrings/old.asc")
    host.write(OLD_LIST, old_entry("[signed-by=/etc/apt/keyrings/old.asc]"))
    # As where the old entry was added after an earlier run: apt now refuses both.
    host.write(OWN_LIST, old_entry("[signed-by=/etc/apt/keyrings/ours.asc]"))
    assert host.run("apt-get update", check=False).code
    install()
    assert deb_version(host) == "1.20.0-1"
    assert not exists(host, OWN_LIST)
    host.run("apt-get update")


def test_an_entry_that_does_not_work_is_named_and_left_alone(host, install):
    host.write(OLD_LIST, old_entry())
    before = snapshot(host)
    run = install(check=False)
    assert run.code
    assert run.says(f"already defined in {OLD_LIST}")
    assert snapshot(host) == before


def test_two_entries_that_conflict_are_both_named(host, install):
    host.run(f"cp {SITE}/gpgkey /etc/apt/keyrings/old.asc")
    host.write(OLD_LIST, old_entry("[signed-by=/etc/apt/keyrings/old.asc]"))
    other = "/etc/apt/sources.list.d/other.sources"
    host.write(other, f"Types: deb\nURIs: {MIRROR}/stable/deb/$(ARCH)\nSuites: /\nSigned-By: /etc/other.asc\n")
    assert install(check=False).says(f"already defined in {OLD_LIST} and {other}")


@pytest.mark.parametrize(("manager", "release"), [("dnf", "rhel"), ("zypper", "sles")])
def test_rpm_systems_refuse_a_forged_index_and_install_from_a_signed_one(host, install, manager, release):
    host.write("/etc/os-release", f"ID={release}\nVERSION_ID=9\n")
    host.write("/etc/redhat-release", "Red Hat Enterprise Linux release 9.4\n" if manager == "dnf" else "")
    host.write("/etc/dnf/vars/releasever", "9\n")
    host.run(f"echo >> {SITE}/stable/rpm/$(uname -m)/repodata/repomd.xml")
    assert install(check=False).says(f"{manager} cannot use the toolkit's repository")
    assert host.run("find /etc/yum.repos.d /etc/zypp/repos.d -type f", check=False).stdout == ""

    host.run(f"cp -a /opt/toolkit/. {SITE}")
    install(nvidia_toolkit_version="1.17.8")
    assert install(nvidia_toolkit_version="1.17.8").changed == 0
    assert host.run(f"rpm --query {PACKAGE}").stdout.startswith(f"{PACKAGE}-1.17.8-1")


def test_site_yml_installs_follows_a_pin_and_then_skips_the_role(host, install):
    install("site.yml", repos=[])
    assert deb_version(host) == "1.20.0-1"
    assert "nvidia.com/gpu=0" in recorded(host)["cdi_devices"]
    install("site.yml", repos=[], nvidia_toolkit_version="1.17.8")
    assert deb_version(host) == "1.17.8-1"
    again = install("site.yml", "-vvv", repos=[], nvidia_toolkit_version="1.17.8")
    assert (again.changed, "nvidia_toolkit_source.py" in again.stdout) == (0, False)


def test_a_card_with_no_driver_gets_the_toolkit_and_says_what_it_lacks(boot):
    host = boot("toolkit", "nvidia-no-driver")
    fingerprint = host.run("lab-repository deb").stdout.strip()
    run_tasks(host, [*TOOLKIT, role("cdi_specs"), TAKE_INVENTORY], nvidia_toolkit_key_fingerprint=fingerprint)
    assert deb_version(host) == "1.20.0-1"
    assert [gpu["state"] for gpu in recorded(host)["gpus"]] == ["no_driver", "no_driver"]
    assert "install NVIDIA's driver" in recorded(host)["problems"][0]
    assert not exists(host, NVIDIA_SPEC)
