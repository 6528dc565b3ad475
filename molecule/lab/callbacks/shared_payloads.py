"""Lets runs share the payloads that Ansible builds of modules, which it otherwise builds anew in each run."""

from __future__ import annotations

import importlib
from pathlib import Path

from ansible import constants, release
from ansible.plugins.callback import CallbackBase

from lab import caches
from lab.process import STATE


class CallbackModule(CallbackBase):  # type: ignore[misc,unused-ignore]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "shared_payloads"

    def v2_playbook_on_start(self, playbook: object) -> None:
        if not caches.are_on():
            return
        plugins = Path(importlib.import_module("ansible_collections.gpugate.host.plugins").__path__[0])
        shared = STATE / "payloads" / caches.digest(release.__version__, [plugins])
        STATE.mkdir(mode=0o700, parents=True, exist_ok=True)
        shared.mkdir(parents=True, exist_ok=True)
        caches.keep(shared)
        Path(vars(constants)["DEFAULT_LOCAL_TMP"], "ansiballz_cache").symlink_to(shared)
