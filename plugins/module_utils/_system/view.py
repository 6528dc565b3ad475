"""Showing the host's folders and device nodes to a repo's daemon as they are now, while its containers run.

A view has two mount namespaces. Root owns the outer one, and each mount that it makes there spreads to the inner one,
which is the daemon's. The kernel locks what arrives so, and the daemon cannot make a read-only mount writable.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from .._base import paths
from .._base.changes import Changes
from .._base.codec import Codec
from .._base.errors import GpugateError
from .._base.files import make_directory, read_text
from . import cgroups, namespaces, unit_names
from .ids import IdMap, RepoIds
from .mounts import Mounts, Namespace, identity, mounts_below, point_of

# Under these numbers the holder keeps the user namespace and the inner mount namespace open.
USER_DESCRIPTOR, MOUNT_DESCRIPTOR = 10, 11

IDS = Codec(RepoIds, 1, "Stop the repo's view, with its containers.")
IDS_FILE = paths.VIEW_DIR / "ids.json"
NODES_FOLDER = paths.VIEW_DIR / "nodes"
_NOTES = paths.VIEW_DIR / "shown"


@dataclass(frozen=True)
class View(Namespace):
    # How what it shows is to translate owners, where the filesystem can.
    id_map: IdMap | None = None

    def ids(self) -> RepoIds:
        ids = IDS.read(Path(self._outside(str(IDS_FILE))))
        if ids is None:
            raise GpugateError(f"{self.unit} has stopped.")
        return ids

    def translating(self, id_map: IdMap | None = None) -> View:
        """By default, containers see the owners that are on the disk."""
        return replace(self, id_map=id_map or self.ids().id_map())

    def way_in(self) -> list[str]:
        """Return the options with which nsenter runs a program as the repo's root."""
        held = f"/proc/{self.pid}/fd"
        namespace_files = [f"--user={held}/{USER_DESCRIPTOR}", f"--mount={held}/{MOUNT_DESCRIPTOR}"]
        return [f"--target={self.pid}", "--net", "--ipc", *namespace_files]

    def lacks(self, source: str, target: str | None = None) -> bool:
        """What the view merely inherited from the host translates no owners, so that counts as missing too."""
        if super().lacks(source, target):
            return True
        place = self._resolved(target or source)
        point = point_of(place, self.mounts())
        is_as_asked = read_text(self._note(point)) == self._terms(point) and not self._closed_folder(place)
        return not is_as_asked and identity(source) is not None

    def show(self, source: str, target: str | None = None, writable: bool = False) -> None:
        target = self._resolved(target or source)
        with namespaces.copy_of_mount(source) as tree:
            namespaces.detach_from_source(tree, writable)
            if self.id_map:
                namespaces.translate_owners(tree, self.id_map)
            if self._note(target).exists() or target in self.mounts():
                self.hide(target)
            if closed := self._closed_folder(target):
                self._run("mount", "--no-mtab", "--types=tmpfs", "--options=mode=755", "--", "way", closed)
            self._attach(tree, target)
        make_directory(self._note(target).parent)
        self._note(target).write_text(self._terms(target))

    def hide(self, target: str) -> None:
        super().hide(target)
        self._note(target).unlink(missing_ok=True)

    def lacks_node(self, node: str) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return identity(self._outside(node)) == identity(node) and os.stat(node).st_rdev != 0
        return False

    def show_node(self, node: str) -> None:
        """A container gets the view's very node, and its root cannot pass a mode or an access list. The fence rules."""
        status, copy = os.stat(node), NODES_FOLDER / _digest(node)

        def lay_copy() -> None:
            copy.unlink(missing_ok=True)
            os.mknod(copy, stat.S_IFMT(status.st_mode), status.st_rdev)
            copy.chmod(0o666)
            with namespaces.copy_of_mount(str(copy)) as tree:
                namespaces.attach(tree, node)

        namespaces.among_mounts(self._mount_namespace, lay_copy)

    @property
    def _mount_namespace(self) -> str:
        return f"/proc/{self.pid}/ns/mnt"

    def _attach(self, tree: int, target: str) -> None:
        def work() -> None:
            if stat.S_ISDIR(os.fstat(tree).st_mode):
                make_directory(Path(target))
            elif not os.path.lexists(target):
                make_directory(Path(target).parent)
                Path(target).touch()
            namespaces.attach(tree, target)

        namespaces.among_mounts(self._mount_namespace, work)

    def _closed_folder(self, target: str) -> str | None:
        """Return one on the way that only the host's root could pass. An empty folder has to take its place."""
        for folder in map(str, reversed(PurePosixPath(target).parents)):
            if self._note(folder).exists() or not os.path.isdir(self._outside(folder)):
                break
            if not os.stat(self._outside(folder)).st_mode & stat.S_IXOTH:
                return folder
        return None

    def _note(self, point: str) -> Path:
        return Path(self._outside(str(_NOTES)), _digest(point))

    def _terms(self, point: str) -> str:
        mount = self.mounts().get(point)
        return f"{mount and mount.number} {_digest(repr(self.id_map))}"


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:24]


def view_pid(repo: str) -> int | None:
    """Return the process that holds the repo's namespaces, if they exist."""
    return next(iter(cgroups.processes(cgroups.holder_cgroup(repo))), None)


def view_of(repo: str) -> View | None:
    pid = view_pid(repo)
    return View(unit_names.view(repo), pid) if pid else None


def shared_directories() -> list[str]:
    """Return the folders that every repo's daemon sees, such as those with NVIDIA's sockets."""
    return [line for line in (read_text(paths.SHARED_DIRECTORIES) or "").splitlines() if line.startswith("/")]


def show_folders(view: Namespace, folders: Sequence[str], changes: Changes, writable: bool = False) -> None:
    for folder in folders:
        with changes.warning_of(f"{view.unit} cannot see {folder}."):
            if view.lacks(folder) or (writable and os.path.isdir(folder) and view.cannot_write(folder)):
                changes.do(f"show {folder} to {view.unit}", view.show, folder, None, writable)


def show_mounts_below(
    view: Namespace, folder: str, on_host: Mounts, changes: Changes, writable: bool = False, spare: Sequence[str] = ()
) -> None:
    """A folder is shown without them."""
    wanted = mounts_below(folder, on_host)
    with changes.warning_of(f"{view.unit} cannot see all the mounts below {folder}."):
        for point in sorted(set(mounts_below(folder, view.mounts())) - set(wanted), reverse=True):
            if not any(PurePosixPath(point).is_relative_to(each) for each in spare):
                changes.do(f"hide {point} from {view.unit}", view.hide, point)
        seen = view.mounts() if wanted else {}
        for point, mount in wanted.items():
            # Binding an automount point would mount the share behind it.
            if seen.get(point) != mount and mount.filesystem != "autofs":
                changes.do(f"show {point} to {view.unit}", view.show, point, None, writable)
                seen = view.mounts()


def show_nodes(view: View, nodes: Iterable[str]) -> None:
    """A caller behind the repo's fence can make only those that it is open to."""
    for node in filter(view.lacks_node, map(os.path.realpath, nodes)):
        with contextlib.suppress(PermissionError, FileNotFoundError):
            view.show_node(node)
