"""Putting a tree into a project, or taking it out, as root and while its tenants work in it.

The kernel refuses to rename a file into a folder that hands on another project. So each change takes two passes, and
folders hand their project on only while all the files have it.
"""

from __future__ import annotations

from pathlib import Path

from .quota_calls import opened, set_project
from .tree_walk import visit


def join_project(top: Path, project: int) -> None:
    visit(top, lambda descriptor, _is_folder: set_project(descriptor, project, inherit=False))
    visit(top, lambda descriptor, is_folder: set_project(descriptor, project, inherit=is_folder))


def leave_project(top: Path) -> None:
    """The top goes last, so that the next run finishes an interrupted one."""
    visit(top, lambda descriptor, _is_folder: set_project(descriptor, None, inherit=False))
    visit(top, lambda descriptor, _is_folder: set_project(descriptor, 0, inherit=False), with_top=False)
    with opened(top) as descriptor:
        set_project(descriptor, 0, inherit=False)
