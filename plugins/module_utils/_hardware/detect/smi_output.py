"""Reading what nvidia-smi prints. Nothing here runs it."""

from __future__ import annotations

import re
from xml.etree import ElementTree

from ..health.report import faults_in
from .gpu import OK, UNHEALTHY, Gpu, MigInstance

_REPORT = re.compile(r"<nvidia_smi_log>.*</nvidia_smi_log>", re.DOTALL)
_CARD = "<gpu id="
_PROCESSES = re.compile(r"<\w*processes>.*(?=</gpu>)", re.DOTALL)
_ADDRESS = r"([0-9A-Fa-f]{4,8}):([0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-7])"
_UNREACHABLE = re.compile(rf"Unable to determine the device handle for (?:GPU ?)?(?:\d+: )?{_ADDRESS}: *(.*)", re.I)
_VERSION = re.compile(r"\d+(\.\d+)+")
_LISTED_GPU = re.compile(r"GPU \d+: .*\(UUID: (\S+)\)")
_LISTED_INSTANCE = re.compile(r"\s+MIG (\S+)\s+Device\s+(\d+): \(UUID: (\S+)\)")


def without_processes(text: str, is_one_card: bool = False) -> str | None:
    """Cut each card's report off where its processes begin: a tenant chooses their names, which may hold any byte.

    Return None where a name imitates the start of a card, so that only a report on one card can be cut safely.
    """
    attached = re.search(r"<attached_gpus>(\d+)", text)
    parts = [text] if is_one_card else text.split(_CARD)
    if attached and len(parts) - 1 > int(attached[1]):
        return None
    return _CARD.join(_PROCESSES.sub("", part) for part in parts)


def read_report(text: str) -> list[Gpu] | None:
    """Read the output of `-q -x`. Return None where it holds no whole report."""
    log = _parsed(text)
    return None if log is None else [_gpu(element, log) for element in log.findall("gpu") if _text(element, "uuid")]


def card_sections(text: str, is_one_card: bool = False) -> list[tuple[ElementTree.Element, str]]:
    """Return each card of `-q -x` twice: parsed up to its processes, and as it was printed."""
    log = _parsed(without_processes(text, is_one_card) or "")
    return [] if log is None else list(zip(log.findall("gpu"), [text] if is_one_card else text.split(_CARD)[1:]))


def _parsed(text: str) -> ElementTree.Element | None:
    found = _REPORT.search(text)
    try:
        return ElementTree.fromstring(found[0] if found else "")
    except ElementTree.ParseError:
        return None


def unreachable_cards(text: str) -> dict[str, str]:
    """Return the driver's reason for each PCI address that it cannot reach."""
    return {_as_in_sysfs(found): found[3].split(".")[0].strip() for found in _UNREACHABLE.finditer(text)}


def read_query(text: str) -> list[dict[str, str | None]]:
    """Read the output of `--query-gpu --format=csv`, less any error lines among the rows."""
    header, *rows = [line.split(", ") for line in text.splitlines() if ", " in line] or [[]]
    return [dict(zip(header, map(_known, row))) for row in rows if len(row) == len(header)]


def read_mig_listing(text: str) -> dict[tuple[str | None, int | None], tuple[str, str]]:
    """Read the output of `-L`: the profile and UUID of each instance, by its card's UUID and its own index."""
    instances: dict[tuple[str | None, int | None], tuple[str, str]] = {}
    card = None
    for line in text.splitlines():
        if found := _LISTED_GPU.match(line):
            card = found[1]
        elif found := _LISTED_INSTANCE.match(line):
            instances[card, int(found[2])] = found[1], found[3]
    return instances


def read_versions(text: str) -> tuple[str | None, str | None]:
    """Read the driver's and CUDA's version from `--version`. Driver 610 renamed both."""
    rows = (line.partition(":") for line in text.splitlines())
    versions = {label.strip().lower(): version(value) for label, _separator, value in rows}
    return (
        versions.get("driver version") or versions.get("kmd version"),
        versions.get("cuda version") or versions.get("cuda umd version"),
    )


def version(text: str | None) -> str | None:
    return text.strip() if text and _VERSION.fullmatch(text.strip()) else None


def _gpu(element: ElementTree.Element, log: ElementTree.Element) -> Gpu:
    address = re.fullmatch(_ADDRESS, element.get("id", ""))
    minor = _number(element, "minor_number")
    faults = faults_in(element, _text(element, "uuid") or "")
    return Gpu(
        vendor="nvidia",
        name=_text(element, "product_name") or "NVIDIA GPU",
        state=UNHEALTHY if any(fault.is_disabling for fault in faults) else OK,
        uuid=_text(element, "uuid"),
        pci_address=_as_in_sysfs(address) if address else None,
        driver_version=version(log.findtext("driver_version")),
        memory_mib=_number(element, "fb_memory_usage/total"),
        cuda_version=version(log.findtext("cuda_version")),
        brand=_text(element, "product_brand"),
        mig_enabled={"Enabled": True, "Disabled": False}.get(element.findtext("mig_mode/current_mig", "")),
        mig_instances=tuple(map(_instance, element.findall("mig_devices/mig_device"))),
        device_nodes=() if minor is None else (f"/dev/nvidia{minor}",),
        faults=faults,
    )


def _instance(element: ElementTree.Element) -> MigInstance:
    return MigInstance(
        index=_number(element, "index"),
        gpu_instance_id=_number(element, "gpu_instance_id"),
        compute_instance_id=_number(element, "compute_instance_id"),
        memory_mib=_number(element, "fb_memory_usage/total"),
    )


def _as_in_sysfs(address: re.Match[str]) -> str:
    return f"{int(address[1], 16):04x}:{address[2].lower()}"


def _known(value: str) -> str | None:
    """nvidia-smi writes N/A, or a remark in brackets, for what it cannot say."""
    value = value.strip()
    return None if value in ("", "N/A", "Unknown Error", "GPU is lost") or value.startswith("[") else value


def _text(element: ElementTree.Element, path: str) -> str | None:
    return _known(element.findtext(path, ""))


def _number(element: ElementTree.Element, path: str) -> int | None:
    found = re.fullmatch(r"(\d+)( MiB)?", _text(element, path) or "")
    return int(found[1]) if found else None
