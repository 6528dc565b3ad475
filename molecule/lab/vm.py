"""A lab host with a kernel of its own, for what a container cannot show. It has the same simulated cards."""

from __future__ import annotations

import contextlib
import shlex
import shutil
import socket
from dataclasses import dataclass
from pathlib import Path

from lab import host, vm_image
from lab.process import STATE, LabError, eventually, execute

_BOOT_SECONDS = 600
_KERNEL_ARGUMENTS = (
    "root=/dev/vda rw console=ttyS0 mitigations=off net.ifnames=0 ip=10.0.2.15:::255.255.255.0::eth0:off"
)
_SSH_OPTIONS = ("StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "LogLevel=ERROR", "ConnectTimeout=30")


@dataclass(frozen=True)
class VirtualMachine(host.Host):
    """It has an empty second disk, /dev/vdb. It reaches nothing, and only its SSH port is forwarded, on loopback."""

    @property
    def folder(self) -> Path:
        return STATE / f"vm-{self.name}"

    def create(self, hardware: str = "nvidia", snapshot: Path | None = None) -> VirtualMachine:
        self.destroy()
        overlay = host._overlay(hardware, snapshot)
        self.folder.mkdir()
        vm_image.make_disks(self.folder, overlay)
        self.power_on()
        return self

    def destroy(self) -> None:
        self.cut_power()
        shutil.rmtree(self.folder, ignore_errors=True)

    def power_on(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            (self.folder / "port").write_text(str(probe.getsockname()[1]))
        machine = [
            *("qemu-system-x86_64", "-smp", "2", "-m", "2560", "-display", "none", "-device", "virtio-rng-pci"),
            *("-kernel", f"{self.folder}/kernel", "-initrd", f"{self.folder}/initrd"),
            *("-append", f"{_KERNEL_ARGUMENTS} systemd.hostname={self.name}"),
            *("-drive", f"file={self.folder}/root.img,format=raw,if=virtio"),
            *("-drive", f"file={self.folder}/spare.img,format=raw,if=virtio"),
            *("-nic", f"user,model=virtio,restrict=on,hostfwd=tcp:127.0.0.1:{self._port}-:22"),
            *("-serial", f"file:{self.folder}/console.log", "-monitor", f"unix:{self.folder}/monitor,server,nowait"),
            *("-daemonize", "-pidfile", f"{self.folder}/pid"),
        ]
        if not (_has_hardware_support() and execute([*machine, "-accel", "kvm"], check=False).code == 0):
            # With a thread for each CPU, one can run code that the kernel has since patched: it panics on an int3.
            execute([*machine, "-accel", "tcg,thread=single"])
        self._await_boot()

    def cut_power(self) -> None:
        """What the machine has not written to its disks is lost."""
        with contextlib.suppress(FileNotFoundError, ConnectionError), socket.socket(socket.AF_UNIX) as monitor:
            monitor.connect(str(self.folder / "monitor"))
            monitor.sendall(b"quit\n")
            eventually(lambda: not (self.folder / "pid").exists(), f"{self.name} to lose power")

    def reboot(self, *, wait: bool = True) -> None:
        before = self._boot_id()
        self.run("systemctl reboot", check=False)
        eventually(lambda: self._boot_id() not in ("", before), f"{self.name} to reboot", _BOOT_SECONDS)
        if wait:
            self._await_boot()

    def argv(self, script: str, user: str = "root") -> list[str]:
        command = [*(() if user == "root" else ("runuser", "-u", user, "--")), "bash", "-c", script]
        shared = (f"ControlPath={self.folder}/ssh", "ControlMaster=auto", "ControlPersist=60", "ServerAliveInterval=20")
        options = [f"-o{option}" for option in (*_SSH_OPTIONS, *shared)]
        login = ("-i", str(host._KEY), "-p", self._port, "root@127.0.0.1")
        return ["ssh", "-F", "none", *options, *login, f"cd /; {shlex.join(command)}"]

    def connection(self) -> dict[str, str]:
        return {
            **super().connection(),
            "ansible_host": "127.0.0.1",
            "ansible_port": self._port,
            "ansible_ssh_common_args": " ".join(f"-o {option}" for option in _SSH_OPTIONS),
        }

    def console(self) -> str:
        """Return the end of what the machine has written to its console."""
        log = self.folder / "console.log"
        return log.read_text(errors="replace")[-4000:] if log.exists() else ""

    @property
    def _port(self) -> str:
        return (self.folder / "port").read_text()

    def _boot_id(self) -> str:
        return self.run("cat /proc/sys/kernel/random/boot_id", check=False).stdout

    def _await_boot(self) -> None:
        try:
            eventually(self._boot_id, f"{self.name} to boot", _BOOT_SECONDS)
        except LabError as error:
            raise LabError(f"{error}:\n{self.console()}") from error
        self.run("systemctl is-system-running --wait", check=False, timeout=_BOOT_SECONDS)


def _has_hardware_support() -> bool:
    """A machine can have /dev/kvm without it."""
    return bool({"vmx", "svm"} & set(Path("/proc/cpuinfo").read_text().split()))
