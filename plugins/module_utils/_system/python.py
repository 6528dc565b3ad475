"""The Python that gpugate's programs run on between Ansible runs."""

from __future__ import annotations

import os
import re

SYSTEM_PYTHON = "/usr/bin/python3"


def minor_version(python: str) -> int | None:
    """Read it from the name of a distribution's interpreter, such as /usr/bin/python3.12."""
    found = re.fullmatch(r"(?:/usr)?/bin/python3\.(\d+)", python)
    return int(found[1]) if found else None


def lasting_python(ansibles: str) -> str:
    """Ansible picks the newest versioned name, which an upgrade of the distribution removes. The plain name stays."""
    system_minor = minor_version(os.path.realpath(SYSTEM_PYTHON)) or 0
    return SYSTEM_PYTHON if minor_version(ansibles) and system_minor >= 9 else ansibles
