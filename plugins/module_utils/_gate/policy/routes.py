"""The allow-list of routes and their query parameters. What is not here is refused by name."""

from __future__ import annotations

import enum
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from .fields import (
    CGROUP_PARENT,
    COMMIT,
    CONTAINER_CREATE,
    CONTAINER_UPDATE,
    EXEC_CREATE,
    EXEC_START,
    LOGIN,
    NETWORK_CONNECT,
    NETWORK_CREATE,
    NETWORK_DISCONNECT,
    VOLUME_CREATE,
)
from .refusal import MAX_NAME_LENGTH, Refusal, quoted
from .schema import Rule, at_most, harmless, matching, refused, text


class Flow(enum.Enum):
    """How the bytes of a request and its response travel."""

    REPLY = enum.auto()  # a short response, after which the connection serves the next request
    STREAM = enum.auto()  # a long response, after which the connection closes
    UPLOAD = enum.auto()  # a stream whose request carries an archive
    TUNNEL = enum.auto()  # raw bytes both ways, if the engine's response says so


class Step(enum.Enum):
    """What a route needs beyond its tables."""

    NONE = enum.auto()
    PING = enum.auto()
    CREATE_CONTAINER = enum.auto()
    START_CONTAINER = enum.auto()
    MAY_START = enum.auto()
    END_CONTAINER = enum.auto()
    RENAME_CONTAINER = enum.auto()
    PRUNE_CONTAINERS = enum.auto()
    WAIT = enum.auto()
    LOGS = enum.auto()
    ATTACH = enum.auto()
    COPY_FILES = enum.auto()
    ENTER_CONTAINER = enum.auto()
    START_EXEC = enum.auto()
    INSPECT_CONTAINER = enum.auto()
    CLASSIC_BUILD = enum.auto()
    CREATE_VOLUME = enum.auto()
    REMOVE_VOLUME = enum.auto()
    LIST_VOLUMES = enum.auto()
    PRUNE_VOLUMES = enum.auto()
    REMOVE_NETWORK = enum.auto()
    PRUNE_NETWORKS = enum.auto()
    DESCRIBE_ENGINE = enum.auto()
    BUILD = enum.auto()


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    query: Mapping[str, Rule] = field(default_factory=dict)
    body: Rule | None = None
    flow: Flow = Flow.REPLY
    step: Step = Step.NONE
    upgrade: bytes | None = None
    # It is refused while the disk is down to its reserve.
    fills_disk: bool = False


# The arguments go to the host's ps, whose lines the engine filters by their PID column. So that column comes first.
_PS_ARGUMENTS = matching(
    r"(-?[aAefFHlLTuwx]+ ?)?(-?o ?pid(,[a-z%]+)*)?", "the host's ps would run it. Use -ef, aux or -o pid,COLUMN,..."
)
_CHECKPOINT = refused("a checkpoint can restore any device or mount. Start the container afresh.")
_ATTACH = harmless("detachKeys logs stream stdin stdout stderr")
_FILTERS = harmless("filters")
# Names go into the book of claims, the audit log and the history, as do the parameters of a restart.
_NAME = {"name": at_most(MAX_NAME_LENGTH)}
_BUILD = {
    **harmless("dockerfile t q nocache rm forcerm pull squash target platform isolation remote extrahosts"),
    **harmless("memory memswap cpushares cpusetcpus cpusetmems cpuperiod cpuquota shmsize"),
    **harmless("buildargs labels cachefrom outputs session buildid version ulimits"),
    "networkmode": text,
    "cgroupparent": CGROUP_PARENT,
    "securityopt": refused("it loosens the sandbox. Leave it out."),
}

# {name} is one path segment, so that no name can turn one route into another. A {reference} may have slashes, as
# images' names do, and `docker inspect` tries it on every kind of object. Whatever it could turn into is harmless.
# A {link} is a container's name, or that of a link like web/db.
ROUTES = (
    Route("GET", "/_ping"),
    Route("HEAD", "/_ping", step=Step.PING),
    Route("GET", "/version"),
    Route("GET", "/info", step=Step.DESCRIBE_ENGINE),
    Route("GET", "/events", harmless("since until filters"), flow=Flow.STREAM),
    Route("GET", "/system/df", harmless("type verbose")),
    Route("POST", "/auth", body=LOGIN),
    Route("GET", "/plugins", _FILTERS),
    Route("GET", "/plugins/{reference}/json"),
    # The warden's question, before it gives a card to a container in the queue
    Route("POST", "/gpugate/may-start/{name}", harmless("uid"), step=Step.MAY_START),
    # Containers
    Route("GET", "/containers/json", harmless("all limit size filters since before trunc_cmd")),
    Route(
        "POST", "/containers/create", {**_NAME, **harmless("platform")}, CONTAINER_CREATE, step=Step.CREATE_CONTAINER
    ),
    Route("POST", "/containers/prune", _FILTERS, step=Step.PRUNE_CONTAINERS),
    Route("GET", "/containers/{reference}/json", harmless("size"), step=Step.INSPECT_CONTAINER),
    Route("GET", "/containers/{name}/top", {"ps_args": _PS_ARGUMENTS}),
    Route("GET", "/containers/{name}/changes"),
    Route("GET", "/containers/{name}/export", flow=Flow.STREAM),
    Route("GET", "/containers/{name}/stats", harmless("stream one-shot"), flow=Flow.STREAM),
    Route(
        "GET",
        "/containers/{name}/logs",
        harmless("follow stdout stderr since until timestamps tail details"),
        flow=Flow.STREAM,
        step=Step.LOGS,
    ),
    Route(
        "POST",
        "/containers/{name}/start",
        {**harmless("detachKeys"), "checkpoint": _CHECKPOINT, "checkpoint-dir": _CHECKPOINT},
        step=Step.START_CONTAINER,
    ),
    Route(
        "POST",
        "/containers/{name}/restart",
        dict.fromkeys(("signal", "t"), at_most(MAX_NAME_LENGTH)),
        step=Step.START_CONTAINER,
    ),
    Route("POST", "/containers/{name}/stop", harmless("signal t"), step=Step.END_CONTAINER),
    Route("POST", "/containers/{name}/kill", harmless("signal"), step=Step.END_CONTAINER),
    Route("POST", "/containers/{name}/pause"),
    Route("POST", "/containers/{name}/unpause"),
    Route("POST", "/containers/{name}/rename", _NAME, step=Step.RENAME_CONTAINER),
    Route("POST", "/containers/{name}/resize", harmless("h w")),
    Route("POST", "/containers/{name}/update", body=CONTAINER_UPDATE),
    Route("POST", "/containers/{name}/wait", harmless("condition"), flow=Flow.STREAM, step=Step.WAIT),
    Route("POST", "/containers/{name}/attach", _ATTACH, flow=Flow.TUNNEL, step=Step.ATTACH, upgrade=b"tcp"),
    Route(
        "GET",
        "/containers/{name}/attach/ws",
        _ATTACH,
        flow=Flow.TUNNEL,
        step=Step.ATTACH,
        upgrade=b"websocket",
    ),
    Route("HEAD", "/containers/{name}/archive", harmless("path"), step=Step.COPY_FILES),
    Route("GET", "/containers/{name}/archive", harmless("path"), flow=Flow.STREAM, step=Step.COPY_FILES),
    Route(
        "PUT",
        "/containers/{name}/archive",
        harmless("path noOverwriteDirNonDir copyUIDGID"),
        flow=Flow.UPLOAD,
        step=Step.COPY_FILES,
        fills_disk=True,
    ),
    Route("DELETE", "/containers/{link}", harmless("v force link"), step=Step.END_CONTAINER),
    Route("POST", "/containers/{name}/exec", body=EXEC_CREATE, step=Step.ENTER_CONTAINER),
    Route("POST", "/exec/{name}/start", body=EXEC_START, flow=Flow.TUNNEL, step=Step.START_EXEC, upgrade=b"tcp"),
    Route("POST", "/exec/{name}/resize", harmless("h w")),
    Route("GET", "/exec/{name}/json"),
    # Images
    Route("GET", "/images/json", harmless("all filter filters shared-size digests manifests identity only_ids")),
    Route("GET", "/images/search", harmless("term limit filters")),
    Route("GET", "/images/get", harmless("names platform"), flow=Flow.STREAM),
    Route("POST", "/images/load", harmless("quiet platform"), flow=Flow.UPLOAD, fills_disk=True),
    Route(
        "POST",
        "/images/create",
        harmless("fromImage fromSrc repo tag message changes platform"),
        flow=Flow.UPLOAD,
        fills_disk=True,
    ),
    Route("POST", "/images/prune", _FILTERS),
    Route("GET", "/images/{reference}/json", harmless("manifests platform")),
    Route("GET", "/images/{reference}/history", harmless("platform")),
    Route("GET", "/images/{reference}/attestations", harmless("platform type statement")),
    Route("GET", "/images/{reference}/get", harmless("platform"), flow=Flow.STREAM),
    Route("POST", "/images/{reference}/tag", harmless("repo tag force")),
    Route("POST", "/images/{reference}/push", harmless("tag platform"), flow=Flow.STREAM),
    Route("DELETE", "/images/{reference}", harmless("force noprune platforms")),
    Route("GET", "/distribution/{reference}/json"),
    Route("POST", "/commit", harmless("container repo tag comment author pause changes"), COMMIT, fills_disk=True),
    # Builds. BuildKit's two channels are opaque: the daemon's own settings deny its entitlements.
    Route("POST", "/build", _BUILD, flow=Flow.UPLOAD, step=Step.CLASSIC_BUILD, fills_disk=True),
    Route("POST", "/build/prune", harmless("all filters keep-storage reserved-space max-used-space min-free-space")),
    Route("POST", "/build/cancel", harmless("id")),
    Route("POST", "/grpc", flow=Flow.TUNNEL, step=Step.BUILD, upgrade=b"h2c"),
    # A build needs both channels, and pruning its cache only the first.
    Route("POST", "/session", flow=Flow.TUNNEL, upgrade=b"h2c", fills_disk=True),
    # Volumes
    Route("GET", "/volumes", _FILTERS, step=Step.LIST_VOLUMES),
    Route("POST", "/volumes/create", body=VOLUME_CREATE, step=Step.CREATE_VOLUME),
    Route("POST", "/volumes/prune", _FILTERS, step=Step.PRUNE_VOLUMES),
    Route("GET", "/volumes/{reference}"),
    Route("DELETE", "/volumes/{name}", harmless("force"), step=Step.REMOVE_VOLUME),
    # Networks
    Route("GET", "/networks", _FILTERS),
    Route("POST", "/networks/create", body=NETWORK_CREATE),
    Route("POST", "/networks/prune", _FILTERS, step=Step.PRUNE_NETWORKS),
    Route("GET", "/networks/{reference}", harmless("verbose scope")),
    Route("POST", "/networks/{network}/connect", body=NETWORK_CONNECT),
    Route("POST", "/networks/{reference}/disconnect", body=NETWORK_DISCONNECT),
    Route("DELETE", "/networks/{reference}", step=Step.REMOVE_NETWORK),
)

_PLACEHOLDERS = {
    "name": "([^/]+)",
    "link": "([^/]+(?:/[^/]+)?)",
    "network": "((?!host/connect$).+)",
    "reference": "(.+)",
}

# Why the routes that people do meet are closed.
_CLOSED = (
    (r"/plugins/.*", "plugins can use any device or folder of the host. Use the built-in drivers."),
    (
        r"/(swarm|services|nodes|tasks|secrets|configs)(/.*)?",
        "swarm starts containers that the gate never sees. Use docker compose.",
    ),
    (r"/containers/.+/checkpoints.*", "a checkpoint can restore any device or mount. Save state to the workspace."),
    (r"/networks/host/connect", "the host's network is closed. Use a bridge network and publish ports with -p."),
)

_FIXED = {(route.method, route.path): route for route in ROUTES if "{" not in route.path}
_NAMED = [(re.compile(route.path.format_map(_PLACEHOLDERS)), route) for route in ROUTES if "{" in route.path]


def find_route(method: str, path: str) -> tuple[Route, str]:
    """Return the route of a decoded path with no version prefix, and the name in the path, if it has one."""
    if (method, path) in _FIXED:
        return _FIXED[method, path], ""
    for pattern, route in _NAMED:
        if route.method == method and (match := pattern.fullmatch(path)):
            return route, match[1]
    advice = next(
        (advice for closed, advice in _CLOSED if re.fullmatch(closed, path)),
        "it is not on the allow-list. Check its spelling, or ask the operator for a gpugate that knows it.",
    )
    raise Refusal(f"the route {quoted(f'{method} {path}')} is refused: {advice}")
