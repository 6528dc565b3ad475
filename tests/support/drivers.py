"""Cards by their PCI ids, and a real apt with a root of its own, for the plan of a driver upgrade."""

import subprocess
from pathlib import Path

from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._cards.machine import PciCard
from ansible_collections.gpugate.host.plugins.module_utils._declare.settings import read_section
from ansible_collections.gpugate.host.plugins.module_utils._declare.variables import DriverRequest
from ansible_collections.gpugate.host.plugins.module_utils._driver.installer import Installer
from ansible_collections.gpugate.host.plugins.module_utils._driver.managers import AptDriver

K80, P100, V100, TESLA_T4, A100, H100, B200 = "102d", "15f8", "1db4", "1eb8", "20b2", "2330", "2901"


def pci_card(device, driver="nvidia"):
    return PciCard("0000:01:00.0", f"10de:{device}", driver, (), Path("/nowhere"))


def output(*argv):
    done = subprocess.run(argv, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def control(stanzas, **more):
    common = {"Architecture": "amd64", "Maintainer": "gpugate contributors", "Description": "A stand-in", **more}
    return "".join("".join(f"{key}: {value}\n" for key, value in {**common, **each}.items()) + "\n" for each in stanzas)


class AptRoot:
    """Points apt and dpkg at a folder. Nothing can be installed there: it has lists and a status, and no packages."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        for each in ("etc/apt/apt.conf.d", "etc/apt/preferences.d", "var/lib/dpkg", "var/cache/apt", "var/lib/apt"):
            (folder / each).mkdir(parents=True)
        self.status = folder / "var/lib/dpkg/status"
        self.status.touch()
        settings = {
            "Dir": folder,
            "Dir::State::status": self.status,
            "Dir::Log": folder,
            "DPkg::Options::": f"--admindir={self.status.parent}",
            "APT::Architecture": "amd64",
            "APT::Architectures::": "amd64",
            "APT::Sandbox::User": "root",
            "Acquire::GzipIndexes": "false",
        }
        # The machine's way to its mirror, and nothing else of its settings.
        network = output("apt-config", "dump", "--no-empty", "Acquire")
        lines = (f'{key} "{value}";\n' for key, value in settings.items())
        (folder / "apt.conf").write_text(network + "".join(lines))
        monkeypatch.setenv("APT_CONFIG", str(folder / "apt.conf"))
        monkeypatch.setenv("DPKG_ADMINDIR", str(self.status.parent))

    def use(self, *sources):
        (self.folder / "etc/apt/sources.list").write_text("".join(f"deb {source}\n" for source in sources))
        output("apt-get", "update", "--error-on=any")

    def offer(self, stanzas):
        site = self.folder / f"site{len(list(self.folder.glob('site*')))}"
        site.mkdir()
        (site / "Packages").write_text(control(stanzas, Filename="absent.deb", Size=1))
        self.use(f"[trusted=yes] file:{site} ./")

    def have(self, stanzas, held=()):
        states = ("install ok installed", "hold ok installed")
        self.status.write_text(control({**each, "Status": states[each["Package"] in held]} for each in stanzas))

    def installer(self, version, packages, boot, card=A100):
        request = read_section(DriverRequest, {"driver_version": version, "driver_packages": packages})
        return Installer(request, AptDriver(self.folder, check_mode=False), boot, [pci_card(card)])

    def plan(self, *arguments, **more):
        installer = self.installer(*arguments, **more)
        return installer.rehearse(installer.wanted([], refresh=False))[1]

    def hold(self, *arguments):
        changes = Changes(check_mode=False)
        self.installer(*arguments).hold(changes)
        return changes
