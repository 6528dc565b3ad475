"""A host's state in a folder, for the tests of the listing, the metrics and the report."""

import json
from dataclasses import asdict
from datetime import datetime, timezone

from ansible_collections.gpugate.host.plugins.module_utils._access.grants import Grant
from ansible_collections.gpugate.host.plugins.module_utils._access.holders import Holder
from ansible_collections.gpugate.host.plugins.module_utils._access.ledger import Ledger, write_ledger
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._cards.catalog import CardMap, Catalog, Device, Node
from ansible_collections.gpugate.host.plugins.module_utils._cards.gpu import Gpu
from ansible_collections.gpugate.host.plugins.module_utils._cards.live import LiveDevices
from ansible_collections.gpugate.host.plugins.module_utils._declare.stored import HostConfig, RepoConfig
from ansible_collections.gpugate.host.plugins.module_utils._report import status as snapshot
from ansible_collections.gpugate.host.plugins.module_utils._system import unit_names

NOW = datetime(2027, 1, 4, 9, tzinfo=timezone.utc)
MARKUP = '<img src=x onerror="go()"> {{ 6 * 7 }} {% raw %} \\ \x1b[2J\u202e\nend'


def gpu(number, **changes):
    card = Gpu(
        vendor="nvidia",
        name="NVIDIA A100",
        uuid=f"GPU-{number}",
        pci_address=f"0000:0{number}:00.0",
        driver_version="580.95.05",
        memory_mib=81920,
        device_nodes=(f"/dev/nvidia{number}",),
        cdi_names=(f"nvidia.com/gpu={number}", "nvidia.com/gpu=all"),
    )
    return {**asdict(card), **changes}


def inventory(*gpus, **changes):
    """What a card's record leaves out is unknown."""
    facts = {
        "format": 1,
        "recorded_at": "2027-01-04T06:30:00Z",
        "platform": "native",
        "machine": "x86_64",
        "problems": [],
    }
    gpus = [{**asdict(Gpu("nvidia", "NVIDIA GPU")), **each} if isinstance(each, dict) else each for each in gpus]
    return json.loads(json.dumps({**facts, "gpus": gpus, "cdi_devices": ["nvidia.com/gpu=0"], **changes}))


def grant(repo, device, *cards, **terms):
    return Grant(repo, f"nvidia.com/gpu={device}", cards=frozenset(cards), **terms)


def holder(repo, container, *cards):
    return Holder(repo, container, "0" * 64, (), frozenset(cards))


def _live_devices():
    nodes = {"0": ["/dev/nvidia0"], "1": ["/dev/nvidia1"], "all": ["/dev/nvidia0", "/dev/nvidia1"]}
    devices = [
        Device(f"nvidia.com/gpu={name}", "nvidia.yaml", tuple(Node(path, None, None) for path in own), (), ())
        for name, own in nodes.items()
    ]
    catalog = Catalog({device.name: device for device in devices}, ())
    kernel = {place: f"GPU-{n}" for n in (0, 1) for place in (f"/dev/nvidia{n}", f"pci-0000:0{n}:00.0")}
    return LiveDevices(catalog, CardMap(catalog, kernel, nodes["all"]), {})


class FolderHost:
    """Its files are real. What the kernel, the drivers and systemd would say is in attributes."""

    def __init__(self, folder, monkeypatch):
        places = {"HOST_CONFIG": "host.json", "LEDGER": "ledger.json", "RUN_DIR": "run", "STATE_DIR": ""}
        for name, path in places.items():
            monkeypatch.setattr(paths, name, folder / path)
        for name in ("DRIVER_UPGRADE", "HEALTH"):
            monkeypatch.setattr(paths, name, folder / getattr(paths, name).name)
        self.inventory_path = folder / "inventory.json"
        self.live = _live_devices()
        self.detected = inventory(gpu(0), gpu(1))
        self.holders = [holder("alpha", "train", "GPU-0")]
        self.units = {unit_names.WARDEN, *unit_names.sockets("alpha"), *unit_names.sockets("beta")}
        for name, attribute in {"read_live_devices": "live", "read_holders": "holders", "_detect": "detected"}.items():
            monkeypatch.setattr(snapshot, name, self._answering(attribute))
        monkeypatch.setattr(snapshot.systemd, "running_units", self._answering("units"))
        monkeypatch.setattr(snapshot, "find_damage", lambda _config: [])
        monkeypatch.setattr(snapshot, "utc_now", lambda: NOW)

        repos = {"alpha": RepoConfig(0), "beta": RepoConfig(1)}
        paths.HOST_CONFIG.write_text(HostConfig(inventory_path=str(self.inventory_path), repos=repos).to_text())
        self.record(self.detected)
        self.grant(grant("alpha", "0", "GPU-0", exclusive=True))

    def _answering(self, attribute):
        def answer(*_):
            if isinstance(value := getattr(self, attribute), Exception):
                raise value
            return value

        return answer

    def record(self, document):
        self.inventory_path.write_text(json.dumps(document))

    def grant(self, *grants):
        write_ledger(paths.LEDGER, Ledger(grants))

    def count(self, repo, **counts):
        paths.gate_counters(repo).parent.mkdir(parents=True)
        paths.gate_counters(repo).write_text(json.dumps({"format": 1, **counts}))

    def status(self, **options):
        return snapshot.take_status(self.inventory_path, **options)

    def result(self, *bypass, span=None):
        """Return what a playbook registers from gpu_info."""
        return {"changed": False, "bypass": list(bypass), **asdict(self.status(detect=True, span=span))}
