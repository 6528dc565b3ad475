"""Reading what nvidia-smi prints of each card and its faults. Nothing here runs it."""

from __future__ import annotations

import re
from dataclasses import replace
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from .gpu import OK, REBOOT, REPLACE, RESET, RESET_OR_REPLACE, UNHEALTHY, Fault, Gpu, MigInstance

_FABRIC_CURE = "See `journalctl -u nvidia-fabricmanager`. It must be running, at exactly the driver's version."
_LICENCE_CURE = "Check the client token and the licence server; `journalctl -u nvidia-gridd` says what fails."
_WANTS_RESET = Fault("reset", "the driver asks for a reset", RESET)
_REPAIR_PENDING = Fault("repair", "a repair of its memory waits for a reset", RESET, is_disabling=False)
_BEYOND_REPAIR = Fault("worn", "its memory has errors that cannot be repaired", REPLACE)

# Where to look, what the text there must be, and what that means. Of each kind, the first that holds counts.
_SIGNS = (
    ("gpu_recovery_action", ".*reboot.*", Fault("reset", "the driver asks for a reboot", REBOOT)),
    ("gpu_recovery_action", ".*reset.*", _WANTS_RESET),
    (
        "gpu_recovery_action",
        "drain p2p",
        Fault("reset", "the driver asks for its peer-to-peer work to end", "Let the jobs on this host's cards end."),
    ),
    # Before driver 565.
    ("gpu_reset_status/*", "yes", _WANTS_RESET),
    # It stands in place of each reading that the card no longer gives.
    ("*/*", r"\[?gpu requires reset\]?", _WANTS_RESET),
    ("remapped_rows/remapped_row_failure", "yes", Fault("worn", "a row of its memory could not be remapped", REPLACE)),
    ("ecc_errors/aggregate/sram_threshold_exceeded", "yes", _BEYOND_REPAIR),
    ("ecc_errors/unrepairable_memory", "yes", _BEYOND_REPAIR),
    (
        "remapped_rows/remapped_row_pending",
        "yes",
        replace(_REPAIR_PENDING, cause="a remapped row of its memory waits for a reset"),
    ),
    ("retired_pages/pending_retirement", "yes", _REPAIR_PENDING),
    ("retired_pages/pending_blacklist", "yes", _REPAIR_PENDING),
    ("ecc_errors/channel_repair_pending", "yes", _REPAIR_PENDING),
    ("ecc_errors/tpc_repair_pending", "yes", _REPAIR_PENDING),
    ("fabric/state", "not started|in progress", Fault("fabric", "it has not joined the NVLink fabric", _FABRIC_CURE)),
    ("fabric/health/summary", "unhealthy", Fault("fabric", "its NVLink fabric is unhealthy", _FABRIC_CURE)),
    (
        "fabric/health/*",
        "degraded|limited capacity",
        Fault("fabric", "its NVLink fabric is degraded", _FABRIC_CURE, is_disabling=False),
    ),
    (
        "vgpu_software_licensed_product/license_status",
        r"unlicensed \(unrestricted.*",
        Fault("licence", "it has no vGPU licence, and will soon be slowed down", _LICENCE_CURE, is_disabling=False),
    ),
    (
        "vgpu_software_licensed_product/license_status",
        "unlicensed.*",
        Fault("licence", "it has no vGPU licence, so the driver slows it down or refuses CUDA", _LICENCE_CURE),
    ),
    (
        "compute_mode",
        "prohibited",
        Fault("mode", "its compute mode is Prohibited", "Allow work with `nvidia-smi -i {card} -c DEFAULT`."),
    ),
)


def faults_in(card: Element, selector: str) -> tuple[Fault, ...]:
    """`card` has had its processes cut out, and `selector` is what `nvidia-smi -i` knows it by."""
    found = [*_uncorrected_errors(card), *_refused_by_fabric(card)]
    for path, pattern, fault in _SIGNS:
        if any(re.fullmatch(pattern, _reading(element)) for element in card.iterfind(path)):
            found.append(fault)
    first_of_kind: dict[str, Fault] = {}
    for fault in found:
        first_of_kind.setdefault(fault.kind, replace(fault, cure=fault.cure.format(card=selector)))
    return tuple(sorted(first_of_kind.values(), key=lambda fault: not fault.is_disabling))


def _uncorrected_errors(card: Element) -> list[Fault]:
    """The volatile counts are those since the last reset. Drivers before 450 call them double_bit."""
    counts = [each for each in card.iterfind("ecc_errors/volatile/*") if "uncorrectable" in each.tag]
    counts += card.iterfind("ecc_errors/volatile/double_bit/*")
    if any(re.fullmatch("[1-9][0-9]*", _reading(count)) for count in counts):
        return [Fault("ecc", "its memory has had an uncorrectable ECC error", RESET_OR_REPLACE)]
    return []


def _refused_by_fabric(card: Element) -> list[Fault]:
    state, status = (card.findtext(f"fabric/{tag}", "").strip().lower() for tag in ("state", "status"))
    if state == "completed" and status not in ("success", "n/a", ""):
        return [Fault("fabric", "it has failed to join the NVLink fabric", _FABRIC_CURE)]
    return []


def _reading(element: Element) -> str:
    return (element.text or "").strip().lower()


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


def read_nvlinks(text: str) -> dict[int, dict[int, int]]:
    """Return how many NVLinks join each two cards, by their indexes, from the matrix of `topo -m`."""
    rows = re.findall(r"^GPU([0-9]+)[ \t]+(.*)", re.sub(r"\x1b\[[0-9;]*m", "", text), re.MULTILINE)
    indexes = [int(index) for index, _cells in rows]
    return {
        int(index): {
            other: int(cell[2:]) for other, cell in zip(indexes, cells.split()) if re.fullmatch("NV[0-9]+", cell)
        }
        for index, cells in rows
    }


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
