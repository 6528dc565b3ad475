"""What the installed programs can do. playbooks/grants.yml ships none, so they may be older than the module."""

from __future__ import annotations

import zipfile

from .._base import paths


def installed_programs_have(source_file: str) -> bool:
    """A host that has no programs yet gets this release's."""
    for program in (paths.GATE_PROGRAM, paths.AGENT_PROGRAM):
        if zipfile.is_zipfile(program):
            with zipfile.ZipFile(program) as archive:
                if not any(name.endswith(f"/{source_file}") for name in archive.namelist()):
                    return False
    return True
