"""The faults in one card's part of `nvidia-smi -q -x`. A reading that is absent, N/A or unheard of is no fault."""

from __future__ import annotations

import re
from dataclasses import replace
from xml.etree.ElementTree import Element

from .fault import REBOOT, REPLACE, RESET, RESET_OR_REPLACE, Fault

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
        if any(re.fullmatch(pattern, _text(element)) for element in card.iterfind(path)):
            found.append(fault)
    first_of_kind: dict[str, Fault] = {}
    for fault in found:
        first_of_kind.setdefault(fault.kind, replace(fault, cure=fault.cure.format(card=selector)))
    return tuple(sorted(first_of_kind.values(), key=lambda fault: not fault.is_disabling))


def _uncorrected_errors(card: Element) -> list[Fault]:
    """The volatile counts are those since the last reset. Drivers before 450 call them double_bit."""
    counts = [each for each in card.iterfind("ecc_errors/volatile/*") if "uncorrectable" in each.tag]
    counts += card.iterfind("ecc_errors/volatile/double_bit/*")
    if any(re.fullmatch("[1-9][0-9]*", _text(count)) for count in counts):
        return [Fault("ecc", "its memory has had an uncorrectable ECC error", RESET_OR_REPLACE)]
    return []


def _refused_by_fabric(card: Element) -> list[Fault]:
    state, status = (card.findtext(f"fabric/{tag}", "").strip().lower() for tag in ("state", "status"))
    if state == "completed" and status not in ("success", "n/a", ""):
        return [Fault("fabric", "it has failed to join the NVLink fabric", _FABRIC_CURE)]
    return []


def _text(element: Element) -> str:
    return (element.text or "").strip().lower()
