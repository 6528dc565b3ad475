"""What all host code builds on. Every module loads this early, so it is where an old Python is turned away."""

from __future__ import annotations

import json
import sys

_OLDEST_PYTHON = (3, 9)

if sys.version_info < _OLDEST_PYTHON:
    # The module would crash while it loads, before it has an AnsibleModule to fail with.
    _MESSAGE = (
        f"gpugate needs Python 3.9 or newer, and {sys.executable} is {sys.version_info[0]}.{sys.version_info[1]}. "
        "Install a newer one on the host, and set ansible_python_interpreter to it."
    )
    sys.stdout.write(json.dumps({"failed": True, "msg": _MESSAGE}))
    raise SystemExit(1)
