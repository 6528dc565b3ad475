"""The mark that says who made a container or a volume. The gate writes it over any that a client or an image brings."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..._common.container_fields import OWNER_LABEL
from .bind_roots import is_reserved
from .mounts import clean_path
from .refusal import Refusal


def marked(document: dict[str, Any], account: str) -> dict[str, Any]:
    """It is no error to bring one, since tools copy all labels when they make a container anew."""
    labels = document.get("Labels") or {}
    if not isinstance(labels, dict):
        raise Refusal("Labels has the wrong type. Send an object.", 400)
    return {**document, "Labels": {**labels, OWNER_LABEL: account}}


def marked_container(
    document: dict[str, Any], account: str, image_volumes: Iterable[str] = (), inherited: Iterable[str] = ()
) -> dict[str, Any]:
    """Mark a container and its volumes. `inherited` are the places of the mounts that it takes from other containers.

    The engine gives no labels to a volume that it makes unasked, so each is asked for here, as a mount with no source.
    """
    host_config = dict(document["HostConfig"])
    binds, mounts = host_config.get("Binds") or [], host_config.get("Mounts") or []
    own_volumes = document.get("Volumes") or {}
    if not isinstance(own_volumes, dict):
        raise Refusal("Volumes has the wrong type. Send an object.", 400)
    if bare := [spec for spec in binds if ":" not in spec and _is_mountable(spec)]:
        binds = host_config["Binds"] = [spec for spec in binds if spec not in bare]
        own_volumes = {**own_volumes, **{spec: {} for spec in bare}}
        document = {**document, "Volumes": own_volumes}
    taken = [*(spec.split(":")[1] for spec in binds if ":" in spec), *(mount.get("Target", "") for mount in mounts)]
    taken += [*host_config.get("Tmpfs", ()), *inherited]
    unasked = {clean_path(path) for path in (*own_volumes, *image_volumes) if _is_mountable(path)}
    added = [{"Type": "volume", "Target": path} for path in sorted(unasked - set(map(clean_path, taken)))]
    if mounts or added:
        host_config["Mounts"] = [_marked_mount(mount, account) for mount in (*mounts, *added)]
    return {**marked(document, account), "HostConfig": host_config}


def named_volumes(document: dict[str, Any]) -> list[str]:
    """Return those of `-v NAME:/path`, a spelling with no room for labels."""
    specs = (spec.partition(":") for spec in document["HostConfig"].get("Binds") or ())
    return sorted({name for name, has_target, _rest in specs if name and has_target and not name.startswith("/")})


def without_marked_mounts(container: dict[str, Any]) -> dict[str, Any]:
    """Show a container's mounts as they were asked for, to the tools that compare or copy them."""
    host_config, shown = container["HostConfig"], []
    unasked = set(map(clean_path, (container.get("Config") or {}).get("Volumes") or ()))
    for mount in host_config.get("Mounts") or ():
        options = mount.get("VolumeOptions") or {}
        if (options.get("Labels") or {}).pop(OWNER_LABEL, None) is not None:
            if not options["Labels"]:
                del options["Labels"]
            if not options:
                del mount["VolumeOptions"]
            if mount.keys() == {"Type", "Target"} and mount["Target"] in unasked:
                continue
        shown.append(mount)
    if shown:
        host_config["Mounts"] = shown
    else:
        host_config.pop("Mounts", None)
    return container


def _marked_mount(mount: dict[str, Any], account: str) -> dict[str, Any]:
    if mount["Type"] != "volume" or is_reserved(mount.get("Source", "")):
        return mount
    return {**mount, "VolumeOptions": marked(mount.get("VolumeOptions", {}), account)}


def _is_mountable(path: str) -> bool:
    return path.startswith("/") and clean_path(path) != "/"
