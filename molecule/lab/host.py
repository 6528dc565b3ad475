"""One lab host: its life, and commands inside it."""

from __future__ import annotations

import io
import os
import shlex
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from lab import caches, engine, image
from lab.process import STATE, LabError, Result, eventually, exclusively, execute
from lab.rootfs.usr.local.lib.lab.simulator.machine import MAJORS

_ROOTFS = Path(__file__).parent / "rootfs"
_KEY = STATE / "id_ed25519"
_ANY_HOST_KEY = ("StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null")
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_CAPABILITIES = ("SYS_ADMIN", "NET_ADMIN", "SYS_PTRACE", "DAC_READ_SEARCH", "SYS_NICE", "IPC_LOCK")


@dataclass(frozen=True)
class Host:
    """A host has the accounts alice, bob and carol, and reaches nothing but its own `outside` namespace."""

    name: str

    @property
    def container(self) -> str:
        # Tests that run side by side may give their hosts the same name.
        return "-".join(filter(None, ("gpugate-lab", os.environ.get("PYTEST_XDIST_WORKER"), self.name)))

    def create(self, hardware: str = "nvidia", snapshot: Path | None = None) -> Host:
        """Boot a new host with the named hardware profile, replacing any of the same name."""
        self.destroy()
        docker, base = engine.client(), image.ensure()
        execute(
            [
                *(*docker, "create", "--name", self.container, "--hostname", self.name, "--label", engine.LABEL),
                *(f"--cap-add={capability}" for capability in _CAPABILITIES),
                *(f"--device-cgroup-rule=c {major}:* rwm" for major in MAJORS),
                *(f"--security-opt={kind}=unconfined" for kind in ("seccomp", "systempaths", "apparmor")),
                *("--network=none", "--cgroupns=private", "--env=container=docker", "--stop-signal=SIGRTMIN+3"),
                *("--tmpfs=/run:exec", "--tmpfs=/run/lock", "--volume=/var/lib/docker", "--volume=/srv"),
                # Most kernels cannot translate the owners of a container's own files.
                "--volume=/home",
                *caches.host_volumes(base),
                *(base, "/usr/local/sbin/lab-init"),
            ]
        )
        execute([*docker, "cp", "-", f"{self.container}:/"], stdin=_overlay(hardware, snapshot))
        execute([*docker, "start", self.container])
        self._await_boot()
        return self

    def destroy(self) -> None:
        self._session.unlink(missing_ok=True)
        execute([*engine.client(), "rm", "--force", "--volumes", self.container], check=False)

    def reboot(self, *, wait: bool = True) -> None:
        self._session.unlink(missing_ok=True)
        execute([*engine.client(), "restart", "-t", "60", self.container])
        if wait:
            self._await_boot()

    def argv(self, script: str, user: str = "root") -> list[str]:
        """Return the command line that runs a bash script in the host."""
        if not self._session.exists():
            return [*engine.client(), "exec", "-i", "--user", user, self.container, "bash", "-c", script]
        # As `docker exec` does it, with no login.
        account = f"env -i PATH={_PATH} HOME=~{user} setpriv --reuid {user} --regid $(id -g {user}) --init-groups"
        return [*self._ssh("ProxyCommand=false"), f"cd /; exec {account} bash -c {shlex.quote(script)}"]

    def run(
        self, script: str, *, user: str = "root", stdin: str | bytes = b"", check: bool = True, timeout: float = 120
    ) -> Result:
        return execute(self.argv(script, user), stdin=stdin, check=check, timeout=timeout)

    def docker(
        self, repo: str, arguments: str, *, user: str = "root", direct: bool = False, check: bool = True
    ) -> Result:
        """Run the Docker CLI through the repo's gate, or with `direct` on its daemon's own socket."""
        socket = f"/run/gpugate/{'engine/' if direct else ''}{repo}.sock"
        return self.run(f"export DOCKER_HOST=unix://{socket}; docker {arguments}", user=user, check=check)

    def load_busybox(self, repo: str) -> None:
        """Give the repo the image `busybox`."""
        self.docker(repo, "import --change 'CMD [\"sh\"]' /opt/lab/busybox.tar busybox")

    def read(self, path: str) -> str:
        return self.run(f"cat {shlex.quote(path)}").stdout

    def write(self, path: str, content: str | bytes, mode: str = "644") -> None:
        self.run(f"install -D -m {mode} <(cat) {shlex.quote(path)}", stdin=content)

    def connection(self) -> dict[str, str]:
        """Return the host vars with which Ansible's ssh connection reaches the host, with no network."""
        options = (self._proxy(), *_ANY_HOST_KEY)
        return {
            "ansible_host": self.container,
            "ansible_user": "root",
            "ansible_python_interpreter": "/usr/bin/python3",
            "ansible_ssh_private_key_file": str(_KEY),
            "ansible_ssh_common_args": shlex.join(part for option in options for part in ("-o", option)),
        }

    @property
    def _session(self) -> Path:
        """The socket of an SSH connection that lasts from the end of a boot. It costs a fifth of a `docker exec`."""
        return STATE / f"{self.container.removeprefix('gpugate-lab-')}.ssh"

    def _ssh(self, *options: str) -> list[str]:
        settings = (f"ControlPath={self._session}", "LogLevel=ERROR", *_ANY_HOST_KEY, *options)
        return ["ssh", "-F", "none", "-i", str(_KEY), *(f"-o{each}" for each in settings), f"root@{self.container}"]

    def _proxy(self, *sshd_options: str) -> str:
        sshd = [*engine.client(), "exec", "-i", self.container, "/usr/sbin/sshd", "-i", *sshd_options]
        return f"ProxyCommand={shlex.join(sshd)}"

    def _await_boot(self) -> None:
        def finished() -> bool:
            return self.run("systemctl is-system-running", check=False).stdout.strip() in ("running", "degraded")

        eventually(finished, f"{self.name} to boot", timeout=120)
        if self.run("systemctl is-active lab-outside", check=False).code:
            raise LabError(self.run("journalctl -b -u lab-outside").output)
        # Not earlier: a process in the root cgroup would keep systemd from its controllers.
        own_sshd = self._proxy("-f", "/dev/null", "-oMaxSessions=100")
        execute([*self._ssh(own_sshd, "ControlMaster=yes", "ControlPersist=yes"), "true"])


def _overlay(hardware: str, snapshot: Path | None = None) -> bytes:
    """Return what is laid over the image, so that editing a stand-in needs no rebuild."""
    extras: Mapping[str, bytes] = {
        "etc/lab/hardware": f"{hardware}\n".encode(),
        "root/.ssh/authorized_keys": _public_key(),
        **caches.host_files(),
        **({"etc/lab/snapshot.tar": snapshot.read_bytes()} if snapshot else {}),
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path in sorted(_ROOTFS.rglob("*")):
            if (path.is_symlink() or path.is_file()) and "__pycache__" not in path.parts:
                archive.add(path, str(path.relative_to(_ROOTFS)), filter=_owned_by_root)
        for name, content in extras.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def _owned_by_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = "root"
    entry.mode = 0o755 if entry.mode & 0o100 else 0o644
    return entry


def _public_key() -> bytes:
    with exclusively("key"):
        if not _KEY.exists():
            execute(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "gpugate-lab", "-f", str(_KEY)])
    return _KEY.with_suffix(".pub").read_bytes()
