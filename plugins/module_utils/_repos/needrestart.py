"""Keeping needrestart, which Ubuntu runs after each upgrade of a library, from ending people's jobs."""

from __future__ import annotations

from pathlib import Path

from .._common.ownership import HEADER

# Written even where needrestart is not installed, since it may be later.
FILE = Path("/etc/needrestart/conf.d/gpugate.conf")
TEXT = rf"""{HEADER}
# Restarting a view ends its repo's containers. Restarting a gate or a daemon ends the interactive ones.
$nrconf{{override_rc}}{{qr(^gpugate-(view|gate|engine)\@)}} = 0;
"""
