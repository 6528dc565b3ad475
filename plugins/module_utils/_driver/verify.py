"""Making sure, after the reboot, that the new driver serves every card, by starting a real container on each.

It runs in a Docker daemon of its own, which lasts for seconds. The repos' daemons are drained and reach only granted
cards, and the machine's own is not ours to use. Its image is made of this host's files, so it needs no registry.
"""

from __future__ import annotations

import contextlib
import io
import json
import re
import shutil
import tarfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._access.ledger import read_ledger
from .._base import paths
from .._base.cdi_names import NVIDIA_KIND
from .._base.changes import Changes
from .._base.commands import find_program, run
from .._base.errors import GpugateError
from .._base.files import make_directory, to_json, write_atomically
from .._cards.catalog import beyond
from .._cards.gpu import WORKING
from .._cards.inventory import record_inventory
from .._cards.live import read_live_devices
from .._cards.machine import DRIVER_TIMEOUT, read_machine
from .._cards.refresh import read_ledgerd_settings
from .._cards.specs import update_specs
from .._declare.stored import read_host_config
from .._declare.variables import DriverRequest
from .._system import systemd
from .._system.engine.api import ask, exchange
from .._system.engine.files import STORE_FEATURE
from .drain import FABRIC_MANAGER, Upgrade, nvidia_cards, read_upgrade

# A host answers on SSH before its cards have started, and before they have joined their fabric.
_START_SECONDS = 180
_PAUSE_SECONDS = 5
_UNIT = "gpugate-trial.service"
_IMAGE = "gpugate-trial"
_SECONDS = 120
# NVIDIA's hook lists the driver's folders in the image's ld.so.conf.d, and its older releases renew only a cache that
# exists. Debian keeps the libraries in a folder that nothing else would search.
_LINKER_FILES = {"etc/ld.so.conf": b"include /etc/ld.so.conf.d/*.conf\n", "etc/ld.so.cache": b""}


@contextlib.contextmanager
def trial_engine(driver_files: Iterable[str]) -> Iterator[Path]:
    """`driver_files` are those that the spec will mount."""
    folder = paths.RUN_DIR / "trial"
    _clear(folder)
    make_directory(folder, 0o700)
    try:
        _start_daemon(folder)
        image = root_filesystem([file for file in driver_files if re.search(r"/(nvidia-smi|libnvidia-ml\.)", file)])
        exchange(folder / "docker.sock", "POST", f"/images/create?fromSrc=-&repo={_IMAGE}", _SECONDS, image, "x-tar")
        yield folder / "docker.sock"
    finally:
        _clear(folder)


def try_card(engine: Path, name: str, uuid: str) -> str | None:
    """Say what went wrong, unless nvidia-smi sees that card from inside a container."""
    request = {
        "Image": _IMAGE,
        "Cmd": ["/bin/sh", "-c", "nvidia-smi -L"],
        "Tty": True,
        "HostConfig": {"NetworkMode": "none", "DeviceRequests": [{"Driver": "cdi", "DeviceIDs": [name]}]},
    }
    try:
        created = exchange(engine, "POST", "/containers/create", _SECONDS, json.dumps(request).encode())
        container = f"/containers/{json.loads(created)['Id']}"
        ask(engine, "POST", f"{container}/start", _SECONDS)
        code = ask(engine, "POST", f"{container}/wait", _SECONDS)["StatusCode"]
        said = exchange(engine, "GET", f"{container}/logs?stdout=1").strip()
    except GpugateError as error:
        return f"No container starts on {name}. {error}"
    return None if code == 0 and uuid in said else f"A container on {name} does not see {uuid}. It says: {said}"


def _start_daemon(folder: Path) -> None:
    daemon = {
        "cdi-spec-dirs": [str(paths.CDI_DIR)],
        "data-root": f"{folder}/data",
        "exec-opts": ["native.cgroupdriver=systemd"],
        "features": {"cdi": True, STORE_FEATURE: False},
        "hosts": [f"unix://{folder}/docker.sock"],
        "pidfile": f"{folder}/docker.pid",
        "storage-driver": "vfs",
        **dict.fromkeys(("iptables", "ip6tables", "ip-forward"), False),
    }
    write_atomically(folder / "daemon.json", to_json(daemon))
    properties = (
        *("Type=notify", "Delegate=yes", "PrivateNetwork=yes", "RuntimeMaxSec=1h"),
        # Hiding the first two keeps it apart from the machine's own Docker.
        f"TemporaryFileSystem=/run/containerd /run/docker {folder}/data",
    )
    dockerd = (find_program("dockerd") or "dockerd", f"--config-file={folder}/daemon.json")
    settings = (f"--property={setting}" for setting in properties)
    if run("systemd-run", "--collect", f"--unit={_UNIT}", *settings, *dockerd, timeout=300, check=False).code:
        raise GpugateError(f"The Docker daemon for the trial did not start. `journalctl -u {_UNIT}` says why.")


def root_filesystem(programs: list[str]) -> bytes:
    libraries = re.findall(r"(/\S+) \(0x", run("ldd", "/bin/sh", *programs, check=False).stdout)
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", dereference=True) as archive:
        for file in sorted({"/bin/sh", *libraries}):
            archive.add(file)
        for name, content in _LINKER_FILES.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def _clear(folder: Path) -> None:
    systemd.systemctl("stop", _UNIT, check=False)
    shutil.rmtree(folder, ignore_errors=True)


def verify(request: DriverRequest, changes: Changes) -> dict[str, Any]:
    upgrade = read_upgrade() or Upgrade()
    excused = {card for cards in read_ledger(paths.LEDGER).drains.values() for card in cards}
    deadline = time.monotonic() + _START_SECONDS
    while _findings(request.version, upgrade, excused) and time.monotonic() < deadline:
        time.sleep(_PAUSE_SECONDS)
    update_specs(read_machine(), read_ledgerd_settings(), changes)
    inventory = record_inventory(read_machine(), Path(read_host_config().inventory_path), DRIVER_TIMEOUT, changes)
    if findings := _findings(request.version, upgrade, excused):
        raise GpugateError(" ".join(dict.fromkeys([*findings, *inventory["problems"]])))
    if changes.check_mode:
        return {"tried": []}
    cards = [gpu for gpu in inventory["gpus"] if gpu["vendor"] == "nvidia" and gpu["state"] in WORKING]
    passed, failures = _try_cards([gpu["uuid"] for gpu in cards])
    excused |= {uuid for uuid, faults in upgrade.cards.items() if faults}
    # A reboot takes away its instances, and so its names.
    excused |= {gpu["uuid"] for gpu in cards if gpu["mig_enabled"] and not gpu["mig_instances"]}
    changes.warnings += [failure for uuid, failure in failures.items() if uuid in excused]
    changes.failure = " ".join(failure for uuid, failure in failures.items() if uuid not in excused) or None
    return {"tried": passed}


def regressions(driver: str, upgrade: Upgrade, gpus: Sequence[Mapping[str, Any]], excused: set[str]) -> Iterator[str]:
    """A card that was sick before, or that gpugate_drain names, holds up no upgrade."""
    working = {gpu["uuid"]: gpu for gpu in gpus if gpu["state"] in WORKING}
    loaded = next((gpu["driver_version"] for gpu in working.values()), None)
    if loaded != driver:
        yield f"Driver {loaded or 'none'} is loaded, and not {driver}. See `dkms status` and `dmesg`."
        return
    for uuid in sorted(set(upgrade.cards) - excused):
        if uuid not in working:
            yield f"The card {uuid} worked before the upgrade, and the new driver does not serve it."
        elif any(each["is_disabling"] and each["kind"] not in upgrade.cards[uuid] for each in working[uuid]["faults"]):
            yield f"The card {uuid} has a fault that it did not have before the upgrade."


def _findings(driver: str, upgrade: Upgrade, excused: set[str]) -> list[str]:
    findings = list(regressions(driver, upgrade, nvidia_cards(), excused))
    if upgrade.had_fabric_manager and not systemd.running_units(FABRIC_MANAGER):
        findings.append(
            f"The fabric manager ran before the upgrade, and does not now. See `journalctl -u {FABRIC_MANAGER}`."
        )
    return findings


def _try_cards(cards: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Return the names that worked, and what went wrong with each other card."""
    live = read_live_devices()
    devices = [device for name, device in live.catalog.devices.items() if name.startswith(f"{NVIDIA_KIND}=")]
    names = sorted((device.name for device in devices), key=lambda name: name.endswith("=all"))
    passed, failures = [], {}
    with trial_engine({file for device in devices for file in device.mounts}) as engine:
        for card in cards:
            name = next((name for name in names if not beyond(live.card_map.of_name(name), [card])), "")
            if failure := try_card(engine, name, card) if name else f"No spec names the card {card}.":
                failures[card] = failure
            else:
                passed.append(name)
    return passed, failures
