"""The server that `lab.warm` starts. Its standard input is a socket, on which each message asks for one run."""

from __future__ import annotations

import gc
import importlib
import json
import os
import shutil
import signal
import socket
import sys
import tempfile
from typing import NoReturn

import ansible.cli
from ansible import constants
from ansible.cli.playbook import PlaybookCLI
from ansible.plugins import loader

from lab.process import PROJECT

# What every run would load, most of it again in the worker process of each task.
_PLUGINS = {
    "action": ("normal", "copy", "set_fact"),
    "become": ("sudo",),
    "cache": ("memory",),
    "callback": ("default",),
    "connection": ("ssh",),
    "inventory": ("host_list", "script", "auto", "yaml", "ini", "toml"),
    "shell": ("sh",),
    "strategy": ("linear",),
}


def _preload() -> None:
    loader.init_plugin_loader()
    vars(ansible.cli)["init_plugin_loader"] = lambda _paths: None
    for kind, names in _PLUGINS.items():
        for name in names:
            getattr(loader, f"{kind}_loader").get(name, class_only=True)
    loader.filter_loader.get("default")
    loader.test_loader.get("defined")
    for action in (PROJECT / "plugins/action").glob("*.py"):
        importlib.import_module(f"ansible_collections.gpugate.host.plugins.action.{action.stem}")
    vars(constants)["DEFAULT_INTERNAL_POLL_INTERVAL"] = 0.005
    # Collecting garbage would touch, and so copy, every page that a run shares with the server.
    gc.disable()


def _run(arguments: list[str], environment: dict[str, str], answers: int, stdout: int, stderr: int) -> NoReturn:
    try:
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.write(answers, b"%d" % os.getpid())
        for target, source in enumerate((os.open(os.devnull, os.O_RDONLY), stdout, stderr)):
            os.dup2(source, target)
        os.environ.update(environment)
        scratch = tempfile.mkdtemp(dir=vars(constants)["DEFAULT_LOCAL_TMP"])
        vars(constants)["DEFAULT_LOCAL_TMP"] = scratch
        try:
            PlaybookCLI.cli_executor(["ansible-playbook", *arguments])
        except SystemExit as end:
            code = int(end.code or 0)
        sys.stdout.flush()
        sys.stderr.flush()
        shutil.rmtree(scratch)
        os.write(answers, b"%d" % code)
    finally:
        os._exit(0)


def main() -> None:
    _preload()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=sys.stdin.fileno())
    while True:
        message, streams, _flags, _address = socket.recv_fds(requests, 2**16, 3)
        if not message:
            return
        if not os.fork():
            arguments, environment = json.loads(message)
            _run(arguments, environment, *streams)
        for stream in streams:
            os.close(stream)


if __name__ == "__main__":
    main()
