"""The files that a container would see: layers laid over each other, with whiteouts and links honoured."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Union

from ..._base.errors import GpugateError
from .file_facts import Facts
from .scan import MAX_ENTRIES, LayerEntry, Scan
from .tar import FOLDER, HARD_LINK, SYMLINK, clean_path

_WHITEOUT = ".wh."
_OPAQUE = ".wh..wh..opq"
_MAX_HOPS = 16
_MAX_NODES = 4 * MAX_ENTRIES


@dataclass(eq=False)
class Blob:
    """The bytes that one layer stores for a file. Hard links share one. With no `paths` left, it is dead weight."""

    entry: LayerEntry
    layer: int
    paths: list[str] = field(default_factory=list)
    lost_in: int | None = None
    replaced: bool = False


# A folder, a symlink's target, or a file.
_Node = Union[dict[str, "_Node"], str, Blob]


class Tree:
    def __init__(self, scans: Iterable[Scan]) -> None:
        self._root: dict[str, _Node] = {}
        self._nodes = 0
        self.blobs: list[Blob] = []
        for layer, scan in enumerate(scans):
            self._apply(layer, scan)
        self.by_name: dict[str, list[str]] = {}
        for path, node in _walk(self._root):
            self.by_name.setdefault(path.rpartition("/")[2], []).append(path)
            if isinstance(node, Blob):
                node.paths.append(path)

    def _apply(self, layer: int, scan: Scan) -> None:
        # A whiteout acts on the layers below, wherever it stands in its own.
        additions = []
        for entry in scan.entries:
            parent, _slash, name = entry.path.rpartition("/")
            if not name.startswith(_WHITEOUT):
                additions.append(entry)
                continue
            folder = self._folder(parent, layer)
            for hidden in list(folder) if name == _OPAQUE else [name[len(_WHITEOUT) :]]:
                _lose(folder.pop(hidden, None), layer, replaced=False)
        folder_path, folder = "", self._root
        for entry in additions:
            parent, _slash, name = entry.path.rpartition("/")
            if parent != folder_path:
                folder_path, folder = parent, self._folder(parent, layer)
            if name and not (entry.kind == FOLDER and isinstance(folder.get(name), dict)):
                node = self._node(entry, layer)
                _lose(folder.get(name), layer, replaced=True)
                folder[name] = node

    def _node(self, entry: LayerEntry, layer: int) -> _Node:
        self._count()
        if entry.kind == FOLDER:
            return {}
        if entry.kind == SYMLINK:
            return entry.target
        linked = self.file(entry.target) if entry.kind == HARD_LINK else None
        if linked is None:
            linked = Blob(entry, layer)
            self.blobs.append(linked)
        return linked

    def _folder(self, path: str, layer: int) -> dict[str, _Node]:
        folder = self._root
        for name in filter(None, path.split("/")):
            node = folder.get(name)
            if not isinstance(node, dict):
                self._count()
                _lose(node, layer, replaced=True)
                node = folder[name] = {}
            folder = node
        return folder

    def _count(self) -> None:
        self._nodes += 1
        if self._nodes > _MAX_NODES:
            raise GpugateError(f"The image has more than {_MAX_NODES} files and folders. Ask without reading layers.")

    def file(self, path: str) -> Blob | None:
        """Return the file at `path`, following symlinks within the image."""
        for _hop in range(_MAX_HOPS):
            node: _Node | None = self._root
            parts = clean_path(path).split("/")
            for depth, name in enumerate(parts):
                node = node.get(name) if isinstance(node, dict) else None
                if isinstance(node, str):
                    path = "/".join([*([] if node.startswith("/") else parts[:depth]), node, *parts[depth + 1 :]])
                    break
            else:
                return node if isinstance(node, Blob) else None
        return None

    def facts(self, path: str) -> Facts:
        blob = self.file(path)
        return (blob and blob.entry.facts) or {}


def _walk(root: dict[str, _Node]) -> Iterator[tuple[str, _Node]]:
    """Yield every file and symlink. No recursion, since a path may be thousands of folders deep."""
    waiting = [("", root)]
    while waiting:
        prefix, folder = waiting.pop()
        for name, node in folder.items():
            if isinstance(node, dict):
                waiting.append((f"{prefix}{name}/", node))
            else:
                yield prefix + name, node


def _lose(node: _Node | None, layer: int, replaced: bool) -> None:
    for _path, each in _walk({"": node}) if node else ():
        if isinstance(each, Blob):
            each.lost_in, each.replaced = layer, replaced
