"""Which API the installed engine speaks, told without its daemon. The gate holds this file, so it imports little."""

from __future__ import annotations

import contextlib
import re
import subprocess

# The release that brought each. A later one speaks at least the last.
_API_VERSIONS = {
    (26, 0): "1.45",
    (27, 0): "1.46",
    (27, 2): "1.47",
    (28, 0): "1.48",
    (28, 1): "1.49",
    (28, 2): "1.50",
    (28, 3): "1.51",
    (29, 0): "1.52",
    (29, 2): "1.53",
    (29, 3): "1.54",
    (29, 6): "1.55",
}
# A client's ping waits for it.
_PATIENCE_SECONDS = 0.8


def installed_api_version() -> str:
    """Where the program does not tell in time, return what every supported engine speaks."""
    release = min(_API_VERSIONS)
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        words = subprocess.check_output(["dockerd", "--version"], timeout=_PATIENCE_SECONDS)
        if found := re.search(rb"version v?(\d+)\.(\d+)", words):
            release = max(release, (int(found[1]), int(found[2])))
    return _API_VERSIONS[max(known for known in _API_VERSIONS if known <= release)]
