"""The lab's command line: python -m lab prepare|up|inventory|down|clean."""

from __future__ import annotations

import argparse
import sys

from lab import engine, image, next_engine
from lab.host import Host
from lab.process import LabError


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m lab", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("prepare", help="build the image and fetch the second Docker now, and not at their first use")
    up = commands.add_parser("up", help="boot a host and print its inventory")
    up.add_argument("name")
    up.add_argument("--hardware", default="nvidia")
    commands.add_parser("inventory", help="print a host's inventory").add_argument("name")
    commands.add_parser("down", help="remove a host").add_argument("name")
    commands.add_parser("clean", help="stop the lab's private engine if it has no hosts left")
    arguments = parser.parse_args()

    if arguments.command == "prepare":
        image.ensure()
        next_engine.fetch()
    elif arguments.command == "clean":
        engine.stop_if_idle()
    elif arguments.command == "down":
        Host(arguments.name).destroy()
    else:
        host = Host(arguments.name)
        if arguments.command == "up":
            host.create(arguments.hardware)
        # It needs PyYAML, and `prepare` runs while that is being installed.
        from lab.playbook import inventory

        print(inventory({host: {}}), end="")


if __name__ == "__main__":
    try:
        main()
    except LabError as error:
        sys.exit(f"lab: {error}")
