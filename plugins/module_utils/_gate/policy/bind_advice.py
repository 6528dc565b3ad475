"""What to tell somebody whose bind leads outside the repo's folders. It advises only what can work."""

from __future__ import annotations

from pathlib import PurePosixPath

from ..._common.trees import CLOSED_TREES, SYSTEM_TREES, overlapping_tree
from .folders import describe_folders
from .refusal import HardwareRefusal, Refusal, quoted
from .settings import Settings


def outside(source: str, resolved: str, settings: Settings) -> Refusal:
    path, refused = PurePosixPath(resolved), f"the bind of {quoted(source)} is refused:"
    if path.is_relative_to("/dev/shm"):
        return Refusal(f"{refused} it is the host's. Use --shm-size or --ipc=host.")
    if path.is_relative_to("/dev"):
        return HardwareRefusal(f"{refused} grants name devices, not their nodes.", resolved)
    return Refusal(
        f"{refused} it leads outside the repo's folders. Bind from {describe_folders(settings)}"
        f"{_what_the_operator_can_do(resolved, settings)}."
    )


def _what_the_operator_can_do(path: str, settings: Settings) -> str:
    data_root = str(PurePosixPath(settings.workspace).parent.parent)
    if overlapping_tree(path, (*CLOSED_TREES, data_root)):
        return ""
    if PurePosixPath(path).is_relative_to("/home"):
        return "" if settings.homes else ', or ask the operator to add "~" to `writable_paths`'
    lists = "`read_only_paths`" if overlapping_tree(path, SYSTEM_TREES) else "`writable_paths` or `read_only_paths`"
    return f", or ask the operator to add the folder to {lists}"
