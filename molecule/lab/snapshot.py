"""The files of a host that a real site.yml has converged. A new host boots from them, as if it had been rebooted."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path

from lab import caches, engine, image, playbook
from lab.host import Host
from lab.process import PROJECT, STATE, exclusively, execute

NO_REPOS: Mapping[str, object] = {"gpugate_repos": []}
_SOURCES = ("ansible.cfg", "site.yml", "galaxy.yml", "meta", "playbooks", "plugins", "roles", "molecule/lab")
# The engine does not look into these for changes.
_VOLUMES = ("/srv", "/var/lib/docker", "/home")
_LEFT_OUT = (
    *("/tmp/", "/var/tmp/", "/var/log/journal/", "/root/", "/run/"),
    *("/var/cache/lab-bytecode", "/var/lib/gpugate.ballast"),
)
_COMPILE_PROGRAMS = "python3 -c 'import sys, lab_bytecode; lab_bytecode.fill(*sys.argv[1:])' /usr/local/lib/*/*.pyz"
_TAR = "tar --create --directory / --xattrs --acls --numeric-owner --sparse --no-recursion --files-from -"


def restore(host: Host, variables: Mapping[str, object] = NO_REPOS) -> Host:
    """Boot a new host with two NVIDIA cards that has been set up with these host vars.

    Making a snapshot costs more than a run, so give host vars only where several test files share them.
    """
    recipe = json.dumps([image.ensure(), variables], sort_keys=True)
    name = caches.digest(recipe, [PROJECT / source for source in _SOURCES])
    archive = STATE / "snapshots" / f"{name}.tar"
    with exclusively("snapshot"):
        if not archive.exists():
            playbook.converge(host.create(), variables)
            host.run(_COMPILE_PROGRAMS)
            _save(host, archive)
        caches.keep(archive)
    return host.create(snapshot=archive)


def _save(host: Host, archive: Path) -> None:
    changes = [line.split(" ", 1) for line in execute([*engine.client(), "diff", host.container]).stdout.splitlines()]
    kept = [path for kind, path in changes if kind != "D" and not path.startswith(_LEFT_OUT)]
    host.write("/etc/lab/deleted", "".join(f"{path}\n" for kind, path in changes if kind == "D"))
    paths = sorted({*kept, "/etc/lab/deleted", *host.run(f"find {' '.join(_VOLUMES)}").stdout.splitlines()})
    archive.parent.mkdir(exist_ok=True)
    with open(archive.with_suffix(".part"), "wb") as part:
        # The warden writes meanwhile, always to a new file, which may have got its real name by now.
        done = subprocess.run(
            host.argv(f"{_TAR} --ignore-failed-read --warning=none || [ $? = 1 ]"),
            input="\n".join(f".{path}" for path in paths).encode(),
            stdout=part,
            check=False,
        )
    done.check_returncode()
    Path(part.name).rename(archive)
