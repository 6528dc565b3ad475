"""Asking the drivers once for each card's load and processes. This can hang for good with a sick driver."""

from __future__ import annotations

import contextlib
import pwd
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from .._base.commands import CommandTimeoutError, run
from .._base.errors import GpugateError
from .._system import unit_names
from .detect import Ask, find_drm_cards, find_nvidia_cards, question_driver
from .gpu import OK, WORKING, Detection, Gpu
from .machine import DRIVER_TIMEOUT, KFD_NODES, Machine, PciCard, attribute, table
from .memory_cap import can_cap
from .sample import DESKTOP_PERCENT, Load, Process
from .smi import card_sections, read_nvlinks, read_query, version

_KFD_PROCESSES = "/sys/class/kfd/kfd/proc"
_LOADED_DRIVER = "/proc/driver/nvidia/version"
_KILLED = 137

_AMOUNT = re.compile(r"(\d+(?:\.\d+)?) (?:%|MiB|C|W)")
_HAS_LIST = re.compile(r"<processes ?/>|<processes>\s*(None\s*)?<")
# Drivers have moved it twice, and since 570 a card that takes no average has only the last.
_POWER = (
    "power_readings/power_draw",
    *(f"gpu_power_readings/{kind}power_draw" for kind in ("", "average_", "instant_")),
)
_ENGINES = ("gpu", "encoder", "decoder", "jpeg", "ofa")
# The most memory that a process of a desktop takes, by its type. A compositor draws; a remote desktop computes too.
_DESKTOP_MIB = {"G": 3072, "C+G": 1024}

# From the root, since any account can make a cgroup of such a name below its own.
_IN_A_REPO = re.compile(r"0::/gpugate\.slice/(gpugate-[^/]+\.slice)(?:/.*)?")
_CONTAINER = re.compile(
    r"0::/(?:gpugate\.slice/[^/]+/gpugate-view@[^/]+/jobs/|system\.slice/docker-)([0-9a-f]{64})(?:\.scope)?(?:/.*)?"
)


def amd_load(machine: Machine, card: PciCard, nodes: Collection[str]) -> Load:
    used = _number([card.folder / "mem_info_vram_used"], 2**20)
    processes = _amd_processes(machine, nodes)
    # Reading its sensors would wake it.
    if attribute(card.folder / "power/runtime_status") == "suspended":
        return Load(percent=0, memory_used_mib=used, processes=processes)
    return Load(
        percent=_busiest(*(_number([card.folder / f"{engine}_busy_percent"], 1) for engine in ("gpu", "vcn"))),
        memory_used_mib=used,
        temperature_celsius=_number(sorted(card.folder.glob("hwmon/*/temp[12]_input")), 1000),
        power_watts=_number(
            [*card.folder.glob("hwmon/*/power1_average"), *card.folder.glob("hwmon/*/power1_input")], 10**6
        ),
        processes=processes,
    )


def _amd_processes(machine: Machine, nodes: Collection[str]) -> tuple[Process, ...] | None:
    """KFD lists each ROCm process with its memory on every card, or on every partition of one."""
    ids = [
        attribute(path.with_name("gpu_id"))
        for path in machine.path(KFD_NODES).glob("*/properties")
        if f"/dev/dri/renderD{table(path, ' ').get('drm_render_minor')}" in nodes
    ]
    if not (any(ids) and machine.path(_KFD_PROCESSES).is_dir()):
        return None
    held = {
        int(folder.name): sum(_number([folder / f"vram_{each}"], 1) or 0 for each in ids)
        for folder in machine.path(_KFD_PROCESSES).iterdir()
        if folder.name.isdigit()
    }
    return tuple(Process(pid, size >> 20) for pid, size in sorted(held.items()) if size)


def _busiest(main: int | None, *others: int | None) -> int | None:
    """A card lacks some of the other engines. That they rest says nothing of the main one."""
    return max(filter(None, (main, *others)), default=main)


def _number(choices: Iterable[Path], unit: int) -> int | None:
    return next((round(int(text) / unit) for text in map(attribute, choices) if text.isdigit()), None)


def nvidia_load(card: Element, text: str, is_wsl: bool = False) -> Load:
    """`card` is its element with the processes cut off, and `text` is all that was printed for it."""
    instances = [_amount(each, "fb_memory_usage/used") for each in card.findall("mig_devices/mig_device")]
    used = _amount(card, "fb_memory_usage/used")
    if used is None and instances and None not in instances:
        used = sum(filter(None, instances))
    percent, processes = _nvidia_percent(card), _each_once(_nvidia_processes(text, _DESKTOP_MIB))
    is_desktop = card.findtext("display_active") == "Enabled" or any(each.is_graphics for each in processes)
    # Copies show only as traffic in its memory, and so does a screen that stands still.
    if percent == 0 and not is_desktop:
        percent = _amount(card, "utilization/memory_util") or 0
    # On a card that is this busy for nobody else, what can compute does.
    if (percent or 0) >= DESKTOP_PERCENT and all(each.is_graphics for each in processes):
        processes = _each_once(_nvidia_processes(text, {"G": _DESKTOP_MIB["G"]}))
    # The question itself has then started the card, which is busy clearing its memory.
    if percent and not processes and card.findtext("persistence_mode") == "Disabled" and not is_wsl:
        percent = None
    load = Load(
        percent=percent,
        memory_used_mib=used,
        temperature_celsius=_amount(card, "temperature/gpu_temp"),
        power_watts=next((watts for path in _POWER if (watts := _amount(card, path)) is not None), None),
        processes=processes if _HAS_LIST.search(text) else None,
    )
    # Some of WSL's drivers report no load and no process on a card that is busy.
    return replace(load, percent=load.percent or None, processes=load.processes or None) if is_wsl else load


def _nvidia_percent(card: Element) -> int | None:
    readings = [card.findtext(f"utilization/{engine}_util", "N/A").strip() for engine in _ENGINES]
    # A light stream rounds down to nothing.
    is_encoding = re.fullmatch("[1-9][0-9]*", card.findtext("encoder_stats/average_fps", "").strip())
    percent = _busiest(*(_amount(card, f"utilization/{engine}_util") for engine in _ENGINES), 1 if is_encoding else 0)
    return None if percent == 0 and any("error" in reading.lower() for reading in readings) else percent


def _nvidia_processes(text: str, desktop_mib: Mapping[str, int]) -> Iterator[Process]:
    """No XML parser can read these, since a process's name may hold any byte. The name is left unread."""
    for entry in text.split("<process_info>")[1:]:
        before_name = entry.partition("<process_name>")[0]
        pid = re.search(r"<pid>([0-9]{1,9})</pid>", before_name)
        if pid:
            memory = re.match(r"\s*<used_memory>([0-9]{1,9}) MiB<", entry.rpartition("</process_name>")[2])
            kind = "".join(re.findall(r"<type>([^<]*)</type>", before_name)[:1])
            is_graphics = int(memory[1]) <= desktop_mib.get(kind, -1) if memory else kind == "G"
            instance = re.search(r"<gpu_instance_id>([0-9]{1,9})<", before_name)
            process = Process(int(pid[1]), int(memory[1]) if memory else None, is_graphics)
            yield replace(process, gpu_instance_id=int(instance[1])) if instance else process


def _each_once(processes: Iterable[Process]) -> tuple[Process, ...]:
    """The larger claim stands, so that a name which imitates an entry hides no process."""
    ranked = sorted(processes, key=lambda each: (each.pid, not each.is_graphics, each.memory_mib or 0))
    return tuple({each.pid: each for each in ranked}.values())


def _instance_loads(card: Element, whole: Load) -> dict[int, Load]:
    """The driver gives no load for an instance. A process that names none may be on any."""
    loads = {}
    for instance in card.findall("mig_devices/mig_device"):
        index, own = (instance.findtext(tag, "").strip() for tag in ("index", "gpu_instance_id"))
        if index.isdecimal():
            processes = whole.processes and tuple(p for p in whole.processes if str(p.gpu_instance_id) in (own, "None"))
            used = _amount(instance, "fb_memory_usage/used")
            loads[int(index)] = replace(whole, percent=None, memory_used_mib=used, processes=processes)
    return loads


def _hides_users(card: Element) -> bool:
    """The system caches files in memory that it shares with the card, and an old vGPU counts its own overhead."""
    is_vgpu = card.findtext("gpu_virtualization_mode/virtualization_mode") == "VGPU"
    return card.findtext("addressing_mode") == "ATS" or (is_vgpu and card.find("fb_memory_usage/reserved") is None)


def _drives_a_screen(card: PciCard) -> bool:
    return "enabled" in map(attribute, card.folder.glob("drm/card*/card*-*/enabled"))


def _amount(element: Element, path: str) -> int | None:
    found = _AMOUNT.fullmatch(element.findtext(path, "").strip())
    return round(float(found[1])) if found else None


def locate(process: Process, proc: Path) -> Process | None:
    """Return None for one that has ended."""
    folder = proc / str(process.pid)
    cgroup = next((line for line in attribute(folder / "cgroup").splitlines() if line.startswith("0::")), None)
    if cgroup is None:
        return None
    in_repo = _IN_A_REPO.fullmatch(cgroup)
    container = _CONTAINER.fullmatch(cgroup)
    return replace(
        process,
        name=attribute(folder / "comm"),
        repo=unit_names.repo_of_slice(in_repo[1]) if in_repo else None,
        container=container[1][:12] if container else None,
        container_id=container[1] if container else None,
        # In a container the uid is the image's choice, and names nobody on the host.
        account=None if in_repo or container else _account(folder),
    )


def _account(folder: Path) -> str | None:
    uid = table(folder / "status", ":").get("Uid", "").partition("\t")[0]
    try:
        return pwd.getpwuid(int(uid)).pw_name
    except (KeyError, ValueError):
        return uid or None


@dataclass(frozen=True)
class CardFacts:
    """What stays true of a card for as long as the cards and their driver stay."""

    compute_capability: str | None = None
    cap_uuid: str | None = None
    # By `card_id`.
    nvlinks: Mapping[str, int] = field(default_factory=dict)


class FactFinder:
    """Asks for them only when the cards or their driver have changed."""

    def __init__(self) -> None:
        self._asked_of: object = None
        self._facts: dict[str, CardFacts] = {}

    def of(self, gpus: Iterable[Gpu], machine: Machine, ask: Ask | None = None) -> Mapping[str, CardFacts]:
        cards = {gpu.uuid: gpu for gpu in gpus if gpu.vendor == "nvidia" and gpu.state in WORKING}
        seen = [(gpu.uuid, gpu.driver_version, len(gpu.mig_instances)) for gpu in cards.values()]
        if cards and seen != self._asked_of:
            with contextlib.suppress(GpugateError):
                self._facts = _ask_for_facts(cards, machine, ask or partial(_ask_patiently, machine))
                self._asked_of = seen
        return self._facts


def _ask_for_facts(cards: Mapping[str | None, Gpu], machine: Machine, ask: Ask) -> dict[str, CardFacts]:
    rows = {row.get("uuid"): row for row in read_query(ask("--query-gpu=uuid,index,compute_cap", "--format=csv"))}
    indexes = {uuid: int(index) for uuid in cards if (index := rows.get(uuid, {}).get("index") or "").isdecimal()}
    ids = {index: card_id(cards[uuid]) for uuid, index in indexes.items()}
    links = read_nvlinks(ask("topo", "-m")) if len(cards) > 1 else {}
    return {
        card_id(gpu): CardFacts(
            compute_capability=version(rows.get(uuid, {}).get("compute_cap")),
            cap_uuid=uuid if can_cap(gpu, machine.is_wsl) else None,
            nvlinks={ids[other]: n for other, n in links.get(indexes.get(uuid, -1), {}).items() if other in ids},
        )
        for uuid, gpu in cards.items()
    }


@dataclass(frozen=True)
class Reading:
    # As detection finds them, without what takes a second question, such as the compute capability.
    gpus: tuple[Gpu, ...] = ()
    problems: tuple[str, ...] = ()
    # By `card_id`.
    loads: Mapping[str, Load] = field(default_factory=dict)
    # By `card_id`, and then by the index of the MIG instance.
    instance_loads: Mapping[str, Mapping[int, Load]] = field(default_factory=dict)
    # The cards that have users whom their driver never lists.
    with_hidden_users: Collection[str] = ()
    # By `card_id`.
    facts: Mapping[str, CardFacts] = field(default_factory=dict)


def card_id(gpu: Gpu) -> str:
    return gpu.pci_address or gpu.uuid or gpu.vendor


def take_reading(machine: Machine, ask: Ask | None = None) -> Reading:
    sections: dict[str | None, tuple[Element, str]] = {}

    def ask_for_reports(*arguments: str) -> str:
        # The listing names MIG instances, and is asked for only where there are any.
        if arguments[:2] not in (("-q", "-x"), ("-L",)):
            return ""
        answer = ask(*arguments) if ask else _ask_patiently(machine, *arguments)
        for card, text in card_sections(answer, is_one_card=len(arguments) > 2):
            sections[card.findtext("uuid")] = card, text
        return answer

    nvidia, others = _find_nvidia_cards(machine, ask_for_reports), find_drm_cards(machine)
    reported = {
        card_id(gpu): sections[gpu.uuid] for gpu in nvidia.gpus if gpu.state in WORKING and gpu.uuid in sections
    }
    loads = {key: nvidia_load(card, text, machine.is_wsl) for key, (card, text) in reported.items()}
    hiding = {key for key, (card, _text) in reported.items() if machine.is_wsl or _hides_users(card)}
    on_bus = {card.address: card for card in machine.cards_of("amd")}
    for gpu in others.gpus:
        if gpu.state == OK and card_id(gpu) in on_bus:
            loads[card_id(gpu)] = amd_load(machine, on_bus[card_id(gpu)], gpu.device_nodes)
    # AMD's driver lists no process of a desktop.
    hiding |= {address for address, card in on_bus.items() if _drives_a_screen(card)}
    loads = {key: _located(load, machine) for key, load in loads.items()}
    return Reading(
        gpus=(*nvidia.gpus, *others.gpus),
        problems=(*nvidia.problems, *others.problems),
        loads=loads,
        instance_loads={key: _instance_loads(card, loads[key]) for key, (card, _text) in reported.items()},
        with_hidden_users=hiding,
    )


def _find_nvidia_cards(machine: Machine, ask: Ask) -> Detection:
    # Run as root, nvidia-smi would load a driver that the operator has just unloaded.
    if not (machine.nvidia_smi and (machine.is_wsl or machine.path(_LOADED_DRIVER).exists())):
        return find_nvidia_cards(replace(machine, nvidia_smi=None), DRIVER_TIMEOUT)
    return question_driver(machine, ask)


def _ask_patiently(machine: Machine, *arguments: str) -> str:
    """Return only when the process has gone. One that is stuck in the driver outlives SIGKILL, and they add up."""
    limit = ("timeout", "--foreground", "--signal=KILL", str(DRIVER_TIMEOUT))
    output = run(*limit, str(machine.nvidia_smi), *arguments, timeout=None, check=False)
    if output.code == _KILLED:
        raise CommandTimeoutError(f"nvidia-smi gave no answer in {DRIVER_TIMEOUT} s.")
    return output.stdout + output.stderr


def _located(load: Load, machine: Machine) -> Load:
    if not load.processes:
        return load
    alive = tuple(filter(None, (locate(process, machine.path("/proc")) for process in load.processes)))
    return replace(load, processes=None if machine.is_wsl and not alive else alive)
