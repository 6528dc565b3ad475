"""The files that a container would see: layers laid over each other, with whiteouts and links honoured."""

from __future__ import annotations

import re
import sys
from array import array
from collections.abc import Iterable, Iterator
from typing import Union

from ..._base.errors import GpugateError
from .file_facts import Facts
from .scan import TOO_MANY, WHITEOUT, LayerEntry, Scan
from .tar import FOLDER, HARD_LINK, SYMLINK, clean_path

_OPAQUE = ".wh..wh..opq"
_MAX_HOPS = 16
_MAX_ENTRIES = 2_000_000
# The bytes of memory that a tree may take, and about what each thing costs beside its text.
_MAX_MEMORY = 172_000_000
_ENTRY_COST, _NAME_COST, _FOLDER_COST, _NOTE_COST = 4, 85, 240, 400
# Other files are found by their path, or by the facts in them.
_LOOKED_UP = re.compile(
    r"lib(?:cu|n[cpv]).*\.so|(?:lib)?cud.*\.json$|TensileLibrary|(?:METADATA|version\.py|ptxas|nvcc)$|.*(?:_cuda|_plugin)\.so$"
)

# A folder, a symlink's target, or a file's number.
_Node = Union[dict[str, "_Node"], str, int]


class Tree:
    """A file is the number of the entry that stores it, from 1, and hard links share one. Little more is held of it.

    `by_name` has the paths of the files that are looked up by name, and `with_facts` those of each file with facts.
    `lost_in` has, for a file that lost a path, the layer that did it, from 1: negative where it put another there.
    """

    def __init__(self, scans: Iterable[Scan]) -> None:
        self._scans = list(scans)
        self._root: dict[str, _Node] = {}
        self._facts: dict[int, Facts] = {}
        self._layers = array("H", [0])
        self._memory = sum(scan.memory for scan in self._scans)
        self.lost_in = array("h", [0])
        self.layer_sizes: list[int] = []
        self.stored_drivers: list[str] = []
        for layer, scan in enumerate(self._scans):
            self._apply(layer, scan)
        self.by_name: dict[str, list[str]] = {}
        self.with_facts: dict[int, list[str]] = {}
        for folder, name, node in self.walk():
            if node in self._facts or _LOOKED_UP.match(name):
                path = folder + name
                self._spend(_NOTE_COST + sys.getsizeof(path))
                self.by_name.setdefault(name, []).append(path)
                if isinstance(node, int) and node in self._facts:
                    self.with_facts.setdefault(node, []).append(path)

    def _apply(self, layer: int, scan: Scan) -> None:
        # A whiteout acts on the layers below, wherever it stands in its own.
        for entry in scan.whiteouts():
            parent, _slash, name = entry.path.rpartition("/")
            folder = self._folder(parent, layer)
            self._spend(_ENTRY_COST)
            for hidden in list(folder) if name == _OPAQUE else [name[len(WHITEOUT) :]]:
                self._lose(folder.pop(hidden, None), layer + 1)
        folder_path, folder, size = "", self._root, 0
        for entry in scan.entries():
            self._layers.append(layer)
            self.lost_in.append(0)
            size += entry.size
            parent, _slash, name = entry.path.rpartition("/")
            if parent != folder_path:
                folder_path, folder = parent, self._folder(parent, layer)
            earlier = folder.get(name)
            self._spend(_ENTRY_COST + (_NAME_COST + sys.getsizeof(name) if earlier is None else 0))
            if name and not (entry.kind == FOLDER and isinstance(earlier, dict)):
                folder[name] = self._node(entry, len(self._layers) - 1)
                self._lose(earlier, -layer - 1)
        self.layer_sizes.append(size)

    def _node(self, entry: LayerEntry, number: int) -> _Node:
        if entry.kind == FOLDER:
            self._spend(_FOLDER_COST)
            return {}
        if entry.kind == SYMLINK:
            self._spend(sys.getsizeof(entry.target))
            return entry.target
        if entry.facts:
            self._spend(_NOTE_COST + 12 * len(str(entry.facts)))
            self._facts[number] = entry.facts
        if entry.crc is not None or "/libcuda.so" in entry.path:
            self._spend(_NOTE_COST + 2 * sys.getsizeof(entry.path))
            self.stored_drivers += [entry.path] if "/libcuda.so" in entry.path else []
        return (entry.kind == HARD_LINK and self.file(entry.target)) or number

    def _folder(self, path: str, layer: int) -> dict[str, _Node]:
        folder = self._root
        for name in filter(None, path.split("/")):
            node = folder.get(name)
            if not isinstance(node, dict):
                self._spend(_NAME_COST + _FOLDER_COST + sys.getsizeof(name))
                self._lose(node, -layer - 1)
                node = folder[name] = {}
            folder = node
        return folder

    def _spend(self, memory: int) -> None:
        self._memory += memory
        if self._memory > _MAX_MEMORY or len(self._layers) > _MAX_ENTRIES:
            raise GpugateError(f"The image {TOO_MANY}.")

    def _lose(self, node: _Node | None, lost_in: int) -> None:
        for _folder, _name, each in _walk({"": node}) if node else ():
            if isinstance(each, int):
                self.lost_in[each] = lost_in

    def walk(self) -> Iterator[tuple[str, str, str | int]]:
        """Yield every file and symlink: its folder with the last slash, its name, and its number or target."""
        return _walk(self._root)

    def entries(self) -> Iterator[tuple[int, int, LayerEntry]]:
        """Yield all that the layers store, be it still in the image or not, each with its number and its layer."""
        stored = ((layer, entry) for layer, scan in enumerate(self._scans) for entry in scan.entries())
        return ((number, layer, entry) for number, (layer, entry) in enumerate(stored, 1))

    def _follow(self, path: str) -> tuple[str, _Node | None]:
        for _hop in range(_MAX_HOPS):
            node: _Node | None = self._root
            path = clean_path(path)
            parts = path.split("/")
            for depth, name in enumerate(parts):
                node = node.get(name) if isinstance(node, dict) else None
                if isinstance(node, str):
                    path = "/".join([*([] if node.startswith("/") else parts[:depth]), node, *parts[depth + 1 :]])
                    break
            else:
                return path, node
        return path, None

    def real_path(self, path: str) -> str:
        return self._follow(path)[0]

    def file(self, path: str) -> int | None:
        """Return the file at `path`, following symlinks within the image."""
        node = self._follow(path)[1]
        return node if isinstance(node, int) else None

    def layer(self, file: int) -> int:
        return self._layers[file]

    def facts(self, path: str) -> Facts:
        return self._facts.get(self.file(path) or 0, {})


def _walk(root: dict[str, _Node]) -> Iterator[tuple[str, str, str | int]]:
    """No recursion, since a path may be thousands of folders deep."""
    open_folders = [("", iter(root.items()))]
    while open_folders:
        folder, items = open_folders[-1]
        for name, node in items:
            if isinstance(node, dict):
                open_folders.append((f"{folder}{name}/", iter(node.items())))
                break
            yield folder, name, node
        else:
            open_folders.pop()
