"""Lets runs share the payloads that Ansible builds of modules, which it otherwise builds anew in each run."""

from __future__ import annotations

import hashlib
import importlib
import os
from pathlib import Path

from ansible import constants, release
from ansible.plugins.callback import CallbackBase


class CallbackModule(CallbackBase):  # type: ignore[misc,unused-ignore]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "shared_payloads"

    def v2_playbook_on_start(self, playbook: object) -> None:
        # Named after all that goes into a payload, so that no run gets another tree's code.
        digest = hashlib.sha256(release.__version__.encode())
        plugins = Path(importlib.import_module("ansible_collections.gpugate.host.plugins").__path__[0])
        for source in sorted(plugins.rglob("*.py")):
            digest.update(b"%b\0%b\0" % (bytes(source.relative_to(plugins)), source.read_bytes()))
        shared = Path(os.environ["GPUGATE_LAB_PAYLOADS"], digest.hexdigest())
        shared.mkdir(parents=True, exist_ok=True)
        Path(vars(constants)["DEFAULT_LOCAL_TMP"], "ansiballz_cache").symlink_to(shared)
