"""What the engine would make of a create request. It shares no code with the gate, so that it can judge the gate."""

import json
import posixpath

_FOLDS = str.maketrans({"\u017f": "s", "\u212a": "k"})
_NEVER_SET = ("privileged", "devices", "devicecgrouprules", "cgroupparent", "cgroup", "annotations", "capabilities")
_NEVER_SET += ("publishallports",)
_NEVER_HOST = ("networkmode", "pidmode", "utsmode", "usernsmode", "cgroupnsmode")
_HOST_FILES = ("/etc/passwd", "/etc/group", "/etc/localtime", "/etc/timezone")


class _Struct(list):
    """An object's members, duplicates and all."""

    def values(self, name):
        return [value for key, value in self if key.translate(_FOLDS).lower() == name and value is not None]

    def structs(self, name):
        """Go merges repeated objects, so each one counts."""
        nested = [each for value in self.values(name) for each in ([value] if isinstance(value, _Struct) else value)]
        return [each for each in nested if isinstance(each, _Struct)]

    def items(self, name):
        return [item for value in self.values(name) for item in ([value] if isinstance(value, str) else value)]


def breaches(body, granted, workspace, read_only_paths, *, translates=False, socket_uid=None, home=None):
    """Name everything in `body` that would reach beyond the repo, or beyond the caller's own socket and home."""
    never_host = _NEVER_HOST[1:] if translates else _NEVER_HOST
    host_files = [*_HOST_FILES * translates, f"/run/gpugate/relays/alpha/{socket_uid}.sock"]
    document = json.loads(body, object_pairs_hook=_Struct)
    # Old engines read HostConfig's fields at the top level too.
    for config in (document, *document.structs("hostconfig")):
        yield from (name for name in _NEVER_SET if any(config.values(name)))
        yield from (name for name in never_host if "host" in config.values(name))
        yield from (name for name in ("maskedpaths", "readonlypaths") if config.values(name))
        yield from (runtime for runtime in config.values("runtime") if runtime not in ("", "runc"))
        yield from (option for option in config.items("securityopt") if not option.startswith("no-new-privileges"))
        yield from (name for name in config.items("capadd") if name.upper().endswith(("ALL", "_ADMIN", "_MODULE")))
        yield from (bind for bind in config.items("binds") if ":" in bind and bind.startswith(("/", "gpugate-bind")))
        for request in config.structs("devicerequests"):
            yield from (name for name in request.items("deviceids") if name not in granted)
            if request.values("driver") != ["cdi"] or any(request.values("count")):
                yield "device request"
        for mount in config.structs("mounts"):
            is_host_file = "".join(mount.values("source")) in host_files and mount.values("readonly") == [True]
            if not (is_host_file and mount.values("type") == ["bind"]):
                yield from _mount_breaches(mount, (workspace, home), read_only_paths)


def _mount_breaches(mount, writable, read_only_paths):
    if mount.values("type") not in (["volume"], ["tmpfs"], ["image"]):
        yield "mount type"
    volumes = mount.structs("volumeoptions")
    drivers = [driver for volume in volumes for driver in volume.structs("driverconfig")]
    roots = [root for driver in drivers for options in driver.structs("options") for root in options.values("device")]
    reserved = mount.values("type") == ["volume"] and "".join(mount.values("source")).startswith("gpugate-bind")
    if reserved != bool(roots):
        yield "volume"
    for root in roots:
        if root not in writable and (root not in read_only_paths or mount.values("readonly") != [True]):
            yield root
        subpaths = [posixpath.normpath(subpath) for volume in volumes for subpath in volume.values("subpath")]
        yield from (subpath for subpath in subpaths if subpath.split("/")[0] in ("", ".."))
