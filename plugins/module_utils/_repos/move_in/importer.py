"""Copying images and volumes from the machine's own Docker into a repo.

The source is only read. The repo is written only through its daemon, which may store other owners than it shows.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from ..._access.imports import IMPORT_LABEL, PartialCopy, imports_path, read_partial_copies, write_partial_copies
from ..._base import paths
from ..._base.commands import run
from ..._base.errors import GpugateError
from ..._base.files import locked
from ..._base.text import counted, excerpt, human_size
from ..._base.wishes import OWNER_LABEL
from ..._declare.stored import HostConfig
from ..._gate.policy.folders import RESERVED_PREFIX, is_reserved
from ..._system.disk import room_at
from ..._system.engine import machine, transfer
from ..._system.engine.api import EngineRefusalError
from ..._system.engine.transfer import Document, essence, get
from .archive import VolumeArchive

_IMAGE_NAME = re.compile(r"[\w\[][\w.:@/\[\]-]*", re.ASCII)
_VOLUME_NAME = re.compile(r"[a-zA-Z0-9][\w.-]*", re.ASCII)
# With the last, a plain `docker volume prune` would delete the copy, which no container has yet.
_DROPPED_LABELS = (OWNER_LABEL, "com.docker.volume.anonymous")
_OLD = f"docker -H unix://{machine.SOCKET}"
_MOST_NAMED = 5


class Audience(Protocol):
    def say(self, line: str) -> None: ...

    def progress(self, title: str, done: int, total: int) -> None: ...


@dataclass
class _Image:
    described: Document
    # Those that the repo lacks. An image may have no name at all.
    tags: list[str]
    layers: Mapping[object, int]

    @property
    def title(self) -> str:
        return f"image {', '.join(self.tags) or _short(self.described['Id'])}"

    @property
    def size(self) -> int:
        return sum(self.layers.values())


@dataclass
class _Volume:
    name: str
    labels: Mapping[str, str]
    archive: VolumeArchive
    size: int
    disk_size: int

    @property
    def title(self) -> str:
        return f"volume {self.name}"


@dataclass
class Tally:
    copied: int = 0
    present: int = 0
    failed: list[str] = field(default_factory=list)


def room_for_images(images: Sequence[Mapping[object, int]], keeps_archives: bool) -> int:
    """A layer counts once. The classic store holds one archive at a time besides, and containerd's keeps them all."""
    unpacked = sum({key: size for layers in images for key, size in layers.items()}.values())
    return unpacked + (unpacked if keeps_archives else max((sum(each.values()) for each in images), default=0))


def tags_meant(typed: str, tags: Sequence[str]) -> list[str]:
    """A name means that name alone. An ID or a digest means all the names that the image has."""
    short = re.sub(r"^(?:(?:index\.)?docker\.io/)?(?:library/(?=[^/]+$))?", "", typed)
    # containerd's store lists a digest among the names, and no other image can be given that.
    names = [tag for tag in tags if "@" not in tag]
    return [name for name in names if name in (short, f"{short}:latest")] or names


class Importer:
    def __init__(self, repo: str, config: HostConfig, audience: Audience) -> None:
        self._repo, self._config, self._audience = repo, config, audience
        self._source, self._target = machine.SOCKET, paths.engine_socket(repo)
        self._tally = Tally()

    def run(self, images: Sequence[str], volumes: Sequence[str], everything: bool) -> Tally:
        """What cannot be copied is named, and the rest goes on. A wrong name or a lack of room stops all of it."""
        if not self._target.exists():
            raise GpugateError(f"Repo {self._repo} cannot be reached, because {self._target} is missing. Run site.yml.")
        with _alone():
            self._clear_up()
            machine.require_running()
            if everything:
                images = [each["Id"] for each in get(self._source, "/images/json")]
                volumes = sorted(each["Name"] for each in get(self._source, "/volumes")["Volumes"] or ())
            info = get(self._source, "/info")
            found_images, found_volumes = self._find_images(images), [*map(self._find_volume, dict.fromkeys(volumes))]
            new_images = [each for found in found_images for each in self._plan_image(*found)]
            new_volumes = [each for found in found_volumes for each in self._plan_volume(found, info)]
            self._require_room(new_images, new_volumes, info)
            for image in new_images:
                with self._trying(image.title):
                    self._copy_image(image)
            for volume in new_volumes:
                with self._trying(volume.title):
                    self._copy_volume(volume)
        return self._tally

    @contextlib.contextmanager
    def _trying(self, title: str) -> Iterator[None]:
        try:
            yield
        except GpugateError as error:
            why = f"Docker says: {error.words}" if isinstance(error, EngineRefusalError) else error
            self._tally.failed.append(title)
            self._audience.say(f"{title}: NOT COPIED. {why}")

    def _note_present(self, title: str, words: str) -> None:
        self._tally.present += 1
        self._audience.say(f"{title}: {words}")

    def _find_images(self, names: Sequence[str]) -> list[tuple[Document, list[str]]]:
        found: dict[str, tuple[Document, list[str]]] = {}
        for name in names:
            image = self._find("image", name, _IMAGE_NAME, f"/images/{name}/json")
            tags = found.setdefault(image["Id"], (image, []))[1]
            tags += [tag for tag in tags_meant(name, image.get("RepoTags") or ()) if tag not in tags]
        return list(found.values())

    def _find_volume(self, name: str) -> Document:
        return self._find("volume", name, _VOLUME_NAME, f"/volumes/{name}")

    def _find(self, kind: str, name: str, grammar: re.Pattern[str], path: str) -> Document:
        is_plain = grammar.fullmatch(name) and not {"", ".", ".."} & set(name.split("/"))
        if not (found := is_plain and get(self._source, path)):
            hint = " Compose puts its project's name in front." if kind == "volume" else ""
            raise GpugateError(
                f"The machine's own Docker has no {kind} '{excerpt(name)}', so nothing was copied. "
                f"`{_OLD} {kind} ls` lists them.{hint}"
            )
        return dict(found)

    def _plan_image(self, image: Document, tags: Sequence[str]) -> Iterator[_Image]:
        lacking = [tag for tag in tags if self._lacks(tag, image)]
        if lacking or (not tags and self._lacks(image["Id"], image)):
            yield _Image(image, lacking, transfer.layer_sizes(self._source, image))

    def _lacks(self, name: str, image: Document) -> bool:
        """Where it does not, this has said what the repo has."""
        if (theirs := get(self._target, f"/images/{name}/json")) is None:
            return True
        with self._trying(title := f"image {_short(name)}"):
            if essence(theirs) != essence(image):
                raise GpugateError(
                    f"Repo {self._repo} has another image of this name, which stays. Rename or remove that one first."
                )
            self._note_present(title, "is there already")
        return False

    def _plan_volume(self, volume: Document, info: Document) -> list[_Volume]:
        name = volume["Name"]
        with self._trying(title := f"volume {name}"):
            if theirs := get(self._target, f"/volumes/{name}"):
                if IMPORT_LABEL not in (theirs.get("Labels") or {}):
                    raise self._name_is_taken()
                self._note_present(title, f"was imported at {theirs.get('CreatedAt')}, and stays as it is now")
                return []
            _require_plain(volume)
            self._last_writes(name)
            archive = VolumeArchive(Path(volume["Mountpoint"]), machine.first_ids(info))
            labels = {key: value for key, value in (volume.get("Labels") or {}).items() if key not in _DROPPED_LABELS}
            self._audience.progress(f"{title}: measuring", 0, 0)
            return [_Volume(name, labels, archive, *archive.measure())]
        return []

    def _name_is_taken(self) -> GpugateError:
        return GpugateError(
            f"Repo {self._repo} has a volume of its own with this name, which stays. "
            "If it holds nothing that is needed, remove it first."
        )

    def _last_writes(self, volume: str) -> dict[str, str]:
        """Return when each container that can write in it last started. None may run, or its files would not agree."""
        writers = [
            container
            for container in transfer.users_of(self._source, volume)
            if any(mount.get("Name") == volume and mount.get("RW") for mount in container["Mounts"])
        ]
        if running := [each["Name"].lstrip("/") for each in writers if each["State"]["Running"]]:
            raise GpugateError(f"A running container can write in it. Run `{_OLD} stop {' '.join(running)}` first.")
        return {each["Id"]: each["State"]["StartedAt"] for each in writers}

    def _require_room(self, images: Sequence[_Image], volumes: Sequence[_Volume], source: Document) -> None:
        if not (images or volumes):
            return
        keeps_archives = transfer.has_containerd_store(get(self._target, "/info"))
        needed = room_for_images([each.layers for each in images], keeps_archives)
        needed += sum(each.disk_size for each in volumes)
        # The classic store writes out a whole image before it sends a byte.
        spool = 0 if transfer.has_containerd_store(source) else max((each.size for each in images), default=0)
        source_data, folder = Path(source["DockerRootDir"]), self._config.folder(self._repo)
        disk, at_source = room_at(folder / paths.MARKER, self._config.disk_reserve), room_at(source_data)
        on_disk = needed + (spool if disk and at_source and source_data.stat().st_dev == folder.stat().st_dev else 0)
        # A folder with a project quota gives that as its filesystem's size.
        quota = room_at(folder) if self._config.repos[self._repo].disk_bytes else None
        if disk and on_disk > disk.free - disk.reserve:
            size, lack = on_disk, f"the disk of {folder} {disk.describe()}. Free some"
        elif quota and needed > quota.free:
            size, lack = needed, f"repo {self._repo} has {human_size(quota.free)} of its limits.disk left. Raise that"
        elif at_source and spool > at_source.free:
            size, lack = spool, f"{source_data}, where Docker packs it, has {human_size(at_source.free)}. Free some"
        else:
            return
        raise GpugateError(f"Nothing was copied: it needs about {human_size(size)}, and {lack}, or import less.")

    def _watched(self, title: str, chunks: Iterable[bytes], total: int) -> Iterator[bytes]:
        """Jobs write too, so the room that was there at the start may go."""
        done, marker = 0, self._config.folder(self._repo) / paths.MARKER
        self._audience.progress(title, done, total)
        for chunk in chunks:
            if (disk := room_at(marker, self._config.disk_reserve)) and disk.is_short:
                raise GpugateError(f"The disk of {marker.parent} {disk.describe()}. Free some.")
            yield chunk
            done += len(chunk)
            self._audience.progress(title, done, total)

    def _copy_image(self, image: _Image) -> None:
        archive = transfer.saved_image(self._source, image.described["Id"])
        loaded = transfer.load_image(self._target, self._watched(image.title, archive, image.size))
        # A member may have taken a name meanwhile.
        tags = [tag for tag in image.tags if self._lacks(tag, image.described)]
        for tag in tags:
            transfer.tag_image(self._target, loaded, tag)
        if tags or not image.tags:
            self._tally.copied += 1
            nameless = "" if tags else f", with no name, as {_short(loaded)}"
            self._audience.say(f"{image.title}: copied, {human_size(image.size)}{nameless}")

    def _copy_volume(self, volume: _Volume) -> None:
        copy, before = PartialCopy(self._repo, volume.name, os.urandom(8).hex()), self._last_writes(volume.name)
        _change_record(lambda copies: [*copies, copy])
        try:
            labels = {**volume.labels, IMPORT_LABEL: copy.token}
            if not copy.is_this(transfer.create_volume(self._target, volume.name, labels)):
                raise self._name_is_taken()
            archive = self._watched(volume.title, volume.archive.chunks(), volume.size)
            transfer.fill_volume(self._target, volume.name, _helper(copy), archive)
            if not self._last_writes(volume.name).items() <= before.items():
                raise GpugateError("A container that can write in it ran during the copy. Keep that one stopped.")
            # Or a power cut could leave a volume that is off the record, and whose files never reached the disk.
            run("sync", "--file-system", str(self._config.engine_data(self._repo)), timeout=None)
            transfer.remove_helper(self._target, _helper(copy))
            if not copy.is_this(get(self._target, f"/volumes/{volume.name}")):
                raise GpugateError("A member removed the copy while it was made.")
        except BaseException:
            # What cannot go now stays on the record.
            with contextlib.suppress(GpugateError):
                self._discard(copy)
            raise
        _change_record(lambda copies: [each for each in copies if each != copy])
        self._tally.copied += 1
        self._audience.say(f"{volume.title}: copied, {human_size(volume.disk_size)}{_omissions(volume.archive)}")

    def _clear_up(self) -> None:
        for copy in read_partial_copies(imports_path()):
            if copy.repo == self._repo:
                try:
                    self._discard(copy)
                except EngineRefusalError as error:
                    raise GpugateError(
                        f"Cannot remove the partial copy of volume {copy.volume} from repo {copy.repo}: {error.words}. "
                        "Remove the containers that have it, and run this again."
                    ) from error
                self._audience.say(f"volume {copy.volume}: cleared away what an interrupted import had left")

    def _discard(self, copy: PartialCopy) -> None:
        transfer.remove_helper(self._target, _helper(copy))
        if copy.is_this(get(self._target, f"/volumes/{copy.volume}")):
            transfer.delete(self._target, f"/volumes/{copy.volume}")
        _change_record(lambda copies: [each for each in copies if each != copy])


@contextlib.contextmanager
def _alone() -> Iterator[None]:
    """Two imports would count the same free room, and each would take the other's volume for a leftover."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locked(paths.RUN_DIR / "import.lock", timeout=0))
        except GpugateError:
            raise GpugateError("Another `gpugate import` is running on this host. Let it finish.") from None
        yield


def _change_record(change: Callable[[Sequence[PartialCopy]], Iterable[PartialCopy]]) -> None:
    write_partial_copies(imports_path(), change(read_partial_copies(imports_path())))


def _require_plain(volume: Mapping[str, Any]) -> None:
    if is_reserved(volume["Name"]):
        raise GpugateError(f"Names that start with {RESERVED_PREFIX} are the gate's. Copy it to another name first.")
    if volume.get("Driver") != "local" or (volume.get("Options") or {}).get("device"):
        raise GpugateError(
            "Its files are not in Docker's own folder, but on a share, in a host folder or with a plugin. "
            "Mount that on the host, and add it to the repo's `read_only_paths` or `writable_paths`."
        )


def _omissions(archive: VolumeArchive) -> str:
    if not archive.left_out:
        return ""
    more = len(archive.left_out) - _MOST_NAMED
    names = ", ".join(map(excerpt, archive.left_out[:_MOST_NAMED])) + (f" and {counted(more, 'other')}" * (more > 0))
    return f", without its device nodes and sockets: {names}"


def _helper(copy: PartialCopy) -> str:
    return f"gpugate-import-{copy.token}"


def _short(name: str) -> str:
    return name.removeprefix("sha256:")[:12] if name.startswith("sha256:") else name
