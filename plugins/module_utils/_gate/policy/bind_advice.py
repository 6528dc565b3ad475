"""What to tell somebody whose bind leads outside the repo's folders. It advises only what can work."""

from __future__ import annotations

from pathlib import PurePosixPath

from ..._common.trees import CLOSED_TREES, overlapping_tree
from .refusal import HardwareRefusal, Refusal, quoted
from .settings import Settings


def outside(source: str, resolved: str, settings: Settings) -> Refusal:
    path, refused = PurePosixPath(resolved), f"the bind of {quoted(source)} is refused:"
    if path.is_relative_to("/dev/shm"):
        return Refusal(f"{refused} it is the host's. Use --shm-size or --ipc=host.")
    if path.is_relative_to("/dev"):
        return HardwareRefusal(f"{refused} grants name devices, not their nodes.", resolved)
    read_only = f", or read-only from {', '.join(settings.read_only_paths)}" if settings.read_only_paths else ""
    return Refusal(
        f"{refused} it leads outside the repo's folders. Bind from {settings.workspace}{read_only}"
        f"{_what_the_operator_can_do(resolved, settings)}."
    )


def _what_the_operator_can_do(path: str, settings: Settings) -> str:
    data_root = str(PurePosixPath(settings.workspace).parent.parent)
    if overlapping_tree(path, (*CLOSED_TREES, data_root)):
        return ""
    return ", or ask the operator to add the folder to `read_only_paths`"
