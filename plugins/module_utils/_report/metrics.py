"""A host's state in Prometheus's text format, and its file. What could not be read has no samples, not zeros."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from .._access.access import OUTAGES
from .._access.grants import ACTIVE, STATES
from .._base import paths
from .._base.errors import GpugateError
from .._base.files import METRICS, locked, write_atomically
from .._base.times import read_time
from .._cards.gpu import CARD_STATES
from .._declare.stored import read_host_config
from .._gate.journal import COUNTERS
from .cards import outsiders
from .status import PARTS, Status, take_status
from .wording import printable

Sample = tuple[str, Mapping[str, object], float]


class Family(NamedTuple):
    help: str
    labels: str = ""


FAMILIES = {
    "check_timestamp_seconds": Family("When these metrics were taken."),
    "inventory_timestamp_seconds": Family("When the inventory was last recorded."),
    "part_readable": Family("Whether this part of the host's state could be read.", "part"),
    "problems": Family("How many problems `gpugate list --detect` shows."),
    "card_info": Family("A card's model, UUID and driver.", "card vendor name uuid driver_version cuda_version"),
    "card_state": Family("Whether the card is in this state.", "card state"),
    "card_fault": Family(
        "The card has a fault of this kind. `gpugate list` gives its cause and its cure.", "card kind"
    ),
    "card_outage": Family("Whether the card takes no new container for this reason.", "card state"),
    "card_memory_bytes": Family("The card's memory.", "card"),
    "card_grants": Family("Active grants that reach the card.", "card"),
    "card_containers": Family("Running containers that hold the card.", "card"),
    "card_load_ratio": Family("The share of the time in which the card ran anything, at the latest sample.", "card"),
    "card_memory_used_bytes": Family("The card's memory that is in use.", "card"),
    "card_outside_processes": Family("Processes that compute on the card from outside the gate.", "card"),
    "card_held_seconds_total": Family(
        "How long the repo has held the card. With no repo, it was used from outside the gate.", "card repo"
    ),
    "card_busy_seconds_total": Family("The time held, weighted by the card's load.", "card repo"),
    "card_unknown_seconds_total": Family("The part of the time held in which the load could not be read.", "card repo"),
    "reservation_idle_seconds": Family("How long nothing has been at work on the reserved cards.", "repo device"),
    "sample_timestamp_seconds": Family("When the warden last looked at the cards."),
    "grant_state": Family("Whether the grant is in this state.", "repo device from state"),
    "grant_exclusive": Family("Whether the grant reserves its cards.", "repo device from"),
    "grant_end_timestamp_seconds": Family("When the loan ends.", "repo device from"),
    "repo_containers": Family("The repo's running containers that hold the card.", "card repo"),
    "ungranted_containers": Family("Running containers that hold a card for which their repo has no grant."),
    "pool_claimed_cards": Family("The pool's cards that the repo holds. A part counts by its size.", "repo"),
    "pool_waiting_containers": Family("The repo's containers in the pool's queue.", "repo"),
    "pool_oldest_wait_seconds": Family(
        "How long the repo's oldest container in the queue has waited, or 0 with none.", "repo"
    ),
    "refusals_total": Family("Requests that the repo's gate has refused since the host booted.", "repo"),
    "admitted_devices_total": Family(
        "Devices that the repo's gate has admitted to starting containers since the host booted.", "repo"
    ),
}


def metrics(status: Status) -> str:
    families: dict[str, list[str]] = {name: [] for name in FAMILIES}
    for part in (_host, _cards, _grants, _use, _load, _use_over_time, _pool, _counts):
        for name, labels, value in part(status):
            declared = {key: labels[key] for key in FAMILIES[name].labels.split() if key in labels}
            families[name].append(f"gpugate_{name}{_labels(declared)} {value:.15g}\n")
    return "".join(_family(name, samples) for name, samples in families.items() if samples)


def _family(name: str, samples: Iterable[str]) -> str:
    kind = "counter" if name.endswith("_total") else "gauge"
    return f"# HELP gpugate_{name} {FAMILIES[name].help}\n# TYPE gpugate_{name} {kind}\n{''.join(samples)}"


def _labels(labels: Mapping[str, object]) -> str:
    escaped = {key: printable(str(text or "")).replace("\\", r"\\").replace('"', r"\"") for key, text in labels.items()}
    return "{" + ",".join(f'{key}="{text}"' for key, text in escaped.items()) + "}" if labels else ""


def _timestamp(text: str) -> int:
    return int(read_time(text).timestamp())


def _host(status: Status) -> Iterator[Sample]:
    yield "check_timestamp_seconds", {}, _timestamp(status.checked_at)
    if status.inventory:
        yield "inventory_timestamp_seconds", {}, _timestamp(status.inventory["recorded_at"])
    yield from (("part_readable", {"part": part}, part not in status.unknown) for part in PARTS)
    yield "problems", {}, len(status.problems)


def _cards(status: Status) -> Iterator[Sample]:
    for card in status.cards:
        key = {"card": card["id"]}
        facts = {fact: card[fact] for fact in ("vendor", "name", "uuid", "driver_version", "cuda_version")}
        yield "card_info", {**key, **facts}, 1
        yield from (("card_state", {**key, "state": state}, card["state"] == state) for state in CARD_STATES)
        yield from (
            ("card_fault", {**key, "kind": kind}, 1) for kind in sorted({each["kind"] for each in card["faults"]})
        )
        outage = (card["outage"] or {}).get("state")
        yield from (("card_outage", {**key, "state": state}, outage == state) for state in OUTAGES)
        if card["memory_mib"] is not None:
            yield "card_memory_bytes", key, card["memory_mib"] << 20
        if "grants" not in status.unknown:
            yield "card_grants", key, sum(grant["state"] == ACTIVE for grant in card["grants"])


def _grants(status: Status) -> Iterator[Sample]:
    names = Counter((grant["repo"], grant["device"]) for grant in status.grants)
    for grant in status.grants:
        key = {"repo": grant["repo"], "device": grant["device"]}
        if grant.get("lent_by") and names[grant["repo"], grant["device"]] > 1:
            key["from"] = grant["from"] or "now"
        yield from (("grant_state", {**key, "state": state}, grant["state"] == state) for state in STATES)
        yield "grant_exclusive", key, grant["exclusive"]
        if grant["until"]:
            yield "grant_end_timestamp_seconds", key, _timestamp(grant["until"])


def _use(status: Status) -> Iterator[Sample]:
    """No label names a container: each job would start a series of its own."""
    if "holders" in status.unknown:
        return
    for card in status.cards:
        yield "card_containers", {"card": card["id"]}, len(card["holders"])
        for repo, number in Counter(holder["repo"] for holder in card["holders"]).items():
            yield "repo_containers", {"card": card["id"], "repo": repo}, number
    if "grants" not in status.unknown:
        yield "ungranted_containers", {}, sum(not holder["granted"] for holder in status.holders)


def _load(status: Status) -> Iterator[Sample]:
    for card in status.cards:
        key, load = {"card": card["id"]}, card["load"]
        if load["percent"] is not None:
            yield "card_load_ratio", key, load["percent"] / 100
        if load["memory_used_mib"] is not None:
            yield "card_memory_used_bytes", key, load["memory_used_mib"] << 20
        if load["processes"] is not None:
            yield "card_outside_processes", key, len(outsiders(card))


def _use_over_time(status: Status) -> Iterator[Sample]:
    if status.usage is None:
        return
    if status.usage["sampled_at"]:
        yield "sample_timestamp_seconds", {}, _timestamp(status.usage["sampled_at"])
    for total in status.usage["totals"]:
        for amount in ("held_seconds", "busy_seconds", "unknown_seconds"):
            yield f"card_{amount}_total", {"card": total["card"], "repo": total["repo"]}, total[amount]
    for idle in status.usage["idle_reservations"]:
        yield "reservation_idle_seconds", {"repo": idle["repo"], "device": idle["device"]}, idle["idle_seconds"]


def _pool(status: Status) -> Iterator[Sample]:
    if pool := status.pool:
        held = {claim["repo"] for claim in pool["claims"]}
        waiting = Counter(entry["repo"] for entry in pool["waiting"])
        for repo in sorted({*pool["shares"], *held, *waiting}):
            yield "pool_claimed_cards", {"repo": repo}, sum(c["size"] for c in pool["claims"] if c["repo"] == repo)
            yield "pool_waiting_containers", {"repo": repo}, waiting[repo]
            asked = (each["asked_at"] for each in pool["waiting"] if each["repo"] == repo and each["asked_at"])
            waits = (_timestamp(status.checked_at) - _timestamp(moment) for moment in asked)
            yield "pool_oldest_wait_seconds", {"repo": repo}, max([0, *waits])


def _counts(status: Status) -> Iterator[Sample]:
    for repo in status.repos:
        for name in COUNTERS:
            if repo[name] is not None:
                yield f"{name}_total", {"repo": repo["name"]}, repo[name]


# Well inside the timer's minute, so that a hung driver is reported on time.
_DRIVER_SECONDS = 30


def write_metrics() -> None:
    destination = read_host_config().metrics_file
    if not destination:
        raise GpugateError("Metrics are turned off on this host. Set gpugate_metrics_file and run site.yml.")
    with locked(paths.RUN_DIR / "metrics.lock"):
        METRICS.require_room(Path(destination))
        write_atomically(Path(destination), metrics(take_status(detect=True, timeout=_DRIVER_SECONDS)))
