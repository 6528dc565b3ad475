"""Change a lab host's simulated hardware. A change acts at once and survives a reboot.

Like the real thing, it regenerates no CDI spec. CARD counts the profile's cards from 0, whatever their index is now.

  show                       print the machine
  swap-indexes               the NVIDIA driver counts its cards in the other order
  swap-minors                the first two cards trade /dev/nvidiaN
  swap-render-nodes          the first two cards trade their nodes in /dev/dri
  remove-card CARD           take the card out of its slot
  lose-card CARD             the card falls off the bus: the kernel lists it, the driver cannot reach it
  restore-card CARD          undo either
  mig on|off                 split card 0 into two instances, or join them
  uvm-major MAJOR            give nvidia-uvm another major: 1240, 1509, 1510 or 1511
  unload-uvm                 remove /dev/nvidia-uvm* until `nvidia-ctk system create-device-nodes` runs
  driver STATE               ok, unloaded (no nodes), mismatch (upgraded with no reboot) or hung
  driver-version VERSION     upgrade the driver, which renames the files that a spec mounts
  delay-nodes SECONDS        at each boot, GPU drivers and their nodes come this late; 0 turns it off
  release-nodes              end this boot's delay now
  load CARD PERCENT          the card is this busy, until the next boot
  process CARD PID [MIB]     a process of the host computes on the card, until it ends
  display CARD PID [MIB]     the same for one that only draws
  leak CARD MIB              this much memory stays in use with no process
  idle CARD                  no load, no process and no leak
  fault CARD NAME            the report shows reset, reboot, ecc, remap-pending, remap-failure, fabric or unlicensed
  xid CARD NUMBER [PROCESS]  the driver logs an XID, in a plain file that stands in for /dev/kmsg
  reset CARD                 end its faults, as a boot does too, except a remap-failure
  install-driver VERSION     what a package does: the driver is a mismatch until the next boot loads that version

/etc/lab/hardware names the profile that a host starts from: none, nvidia, nvidia-mig, nvidia-no-toolkit,
nvidia-no-driver, wsl or amd. Hosts with NVIDIA's driver have the units nvidia-persistenced and
nvidia-fabricmanager, which are not started.
"""

from __future__ import annotations

import fcntl
import subprocess
import sys
from pathlib import Path

from . import activity, build, faults
from .machine import MIG_UUIDS, STATE, UVM_MAJORS, Machine, from_profile, load, save

_CARD_STATES = {"remove-card": "removed", "lose-card": "lost", "restore-card": "present"}
_CUDA_OF_BRANCH = {"535": "12.2", "580": "13.0", "590": "13.1"}


def change(machine: Machine, command: str, value: str = "", *more: str) -> None:
    if command in activity.COMMANDS:
        activity.change(machine.cards[int(value)], command, *more)
    elif command in faults.COMMANDS:
        faults.change(machine.cards[int(value)], command, *more)
    elif command == "install-driver" and value:
        machine.driver, machine.next_driver_version = "mismatch", value
    elif command in _CARD_STATES:
        machine.cards[int(value)].state = _CARD_STATES[command]
    elif command == "swap-indexes":
        machine.indexes_swapped = not machine.indexes_swapped
    elif command == "swap-minors":
        _swap(machine, "minor")
    elif command == "swap-render-nodes":
        _swap(machine, "drm_card", "drm_render")
    elif command == "mig" and value in ("on", "off"):
        machine.cards[0].mig_uuids = list(MIG_UUIDS) if value == "on" else []
    elif command == "uvm-major" and int(value) in UVM_MAJORS:
        machine.uvm_major = int(value)
    elif command in ("load-uvm", "unload-uvm"):
        machine.uvm_loaded = command == "load-uvm"
    elif command == "driver" and value in ("ok", "unloaded", "mismatch", "hung"):
        machine.driver = value
    elif command == "driver-version" and value:
        machine.driver_version = value
    elif command == "delay-nodes":
        machine.boot_delay = int(value)
    elif command == "release-nodes":
        machine.waiting = False
    else:
        raise SystemExit(__doc__)


def _swap(machine: Machine, *attributes: str) -> None:
    first, second = (vars(card) for card in machine.cards[:2])
    for attribute in attributes:
        first[attribute], second[attribute] = second[attribute], first[attribute]


def _boot() -> None:
    is_first_boot = not STATE.exists()
    machine = from_profile(Path("/etc/lab/hardware").read_text().strip()) if is_first_boot else load()
    machine.waiting = machine.boot_delay > 0
    for card in machine.cards:
        activity.change(card, "idle")
        faults.reset(card)
    if version := machine.next_driver_version:
        machine.driver, machine.driver_version, machine.next_driver_version = "ok", version, None
        machine.cuda_version = _CUDA_OF_BRANCH[version.partition(".")[0]]
    save(machine)
    build.cover_kernel_trees(machine)
    build.show(machine)
    if is_first_boot:
        build.install_software(machine)
    if machine.waiting:
        # systemd-run would wait for the system bus, which waits for this unit.
        subprocess.Popen(["sh", "-c", f"sleep {machine.boot_delay} && lab-hardware release-nodes"])


def main(arguments: list[str]) -> None:
    if arguments == ["boot"]:
        _boot()
    elif arguments == ["show"]:
        print(STATE.read_text())
    elif arguments:
        with open(STATE.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            machine = load()
            change(machine, *arguments)
            save(machine)
            build.show(machine)
    else:
        raise SystemExit(__doc__)


if __name__ == "__main__":
    main(sys.argv[1:])
