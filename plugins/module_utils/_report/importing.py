"""`gpugate import`."""

from __future__ import annotations

import argparse
import contextlib
import os
import shutil
import signal
import sys
import time

from .._base import paths
from .._base.errors import GpugateError
from .._base.text import human_size, size_bar
from .._declare.stored import read_host_config
from .terminal import own_repo, show
from .wording import printable

HELP = "copy images and volumes from the machine's own Docker into a repo, as root"

_TERMINAL_SECONDS, _LOG_SECONDS = 0.2, 10.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--repo", required=True, help="the repo that gets the copies")
    for kind in ("image", "volume"):
        meaning = f"copy this {kind}; name several, or repeat the option"
        parser.add_argument(f"--{kind}", action="extend", nargs="+", default=[], metavar="NAME", help=meaning)
    parser.add_argument("--all", action="store_true", help="copy every image and every volume")


def run(options: argparse.Namespace, parser: argparse.ArgumentParser) -> None:
    # Not at the top, where every other command would load it.
    from .._repos.move_in.importer import Importer

    if options.all == bool(options.image or options.volume):
        parser.error("say what to copy, either with --image and --volume, or with --all.")
    if not options.repo:
        parser.error("--repo needs the name of a repo.")
    if os.geteuid() != 0:
        raise GpugateError("Only root can import, since the machine's own Docker holds everybody's data. Use sudo.")
    config, console = read_host_config(paths.HOST_CONFIG), Console()
    importer = Importer(own_repo(options.repo, config), config, console)
    # These end it as Ctrl-C does, so that it clears up. Under nohup, a hang-up stays ignored.
    endings = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) == signal.SIG_DFL]
    try:
        for each in endings:
            signal.signal(each, signal.default_int_handler)
        tally = importer.run(options.image, options.volume, options.all)
    except KeyboardInterrupt:
        console.say("Interrupted. Run the same command again to go on.")
        raise SystemExit(130) from None
    finally:
        console.clear()
        for each in endings:
            signal.signal(each, signal.SIG_DFL)
    console.say(f"Repo {options.repo}: {tally.copied} copied, {tally.present} there already.")
    if tally.failed:
        raise GpugateError(printable(f"Not copied: {'; '.join(tally.failed)}. Do as said above, and run this again."))


class Console:
    """Results go to standard output. Progress is one line on a terminal, and a line now and then in a log."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._title, self._due = "", 0.0

    def say(self, line: str) -> None:
        self.clear()
        with contextlib.suppress(OSError):
            show(f"{printable(line)}\n")

    def clear(self) -> None:
        if self._is_terminal and self._title:
            self._write("\r\x1b[K")
        self._title = ""

    def progress(self, title: str, done: int, total: int) -> None:
        if title == self._title and time.monotonic() < self._due:
            return
        self._title, self._due = title, time.monotonic() + (_TERMINAL_SECONDS if self._is_terminal else _LOG_SECONDS)
        figures = f": {size_bar(min(done, total), total)} {human_size(done)} of about {human_size(total)}" * (total > 0)
        if self._is_terminal:
            room = max(0, shutil.get_terminal_size().columns - 1 - len(figures))
            self._write(f"\r\x1b[K{printable(title)[:room]}{figures}")
        else:
            self._write(f"{printable(title)}{figures}\n")

    def _write(self, text: str) -> None:
        # A terminal that has gone must not spoil a copy.
        with contextlib.suppress(OSError):
            print(text, end="", file=sys.stderr, flush=True)
