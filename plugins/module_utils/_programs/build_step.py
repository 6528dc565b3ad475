"""Giving a step of a BuildKit build the operator's proxy, just before runc runs it.

BuildKit takes a proxy only from its client, over a channel that the gate cannot read.
"""

from __future__ import annotations

import json
from pathlib import Path

from .._gate.build_proxy import proxy_variables


def add_proxy(repo: str, *runc_arguments: str) -> None:
    file = Path(runc_arguments[runc_arguments.index("--bundle") + 1], "config.json")
    spec = json.loads(file.read_bytes())
    environment = spec["process"].setdefault("env", [])
    added = proxy_variables(repo, (entry.partition("=")[0] for entry in environment))
    environment += [f"{name}={value}" for name, value in added.items()]
    file.write_text(json.dumps(spec))
