"""A container while it is judged, and the stock spellings in it that have nothing to do with cards."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Callable, NamedTuple

from ..._base.ports import Range, spelt
from .refusal import Faults, HardwareRefusal, Refusal, quoted
from .schema import is_unset
from .settings import Settings

OR_TRANSLATE = "The operator can have it translated, with `stock_flags: translate`."
# Recipes ask for these for debuggers and for SELinux. The sandbox stays as it is.
DROPPED_OPTIONS = r"seccomp[=:]unconfined|label[=:]disable"
BUILD_ON_HOST_NETWORK = (
    "--network host (networkmode) is refused for a build: the host's network is closed. Leave it out: a build "
    f"reaches the same addresses without it. {OR_TRANSLATE}"
)


class Lookups(NamedTuple):
    """What the rules may ask of the host. Each is called only for a request that needs it."""

    # The inventory's cards
    gpus: Callable[[], Sequence[Mapping[str, Any]]] = tuple
    # The ports that an image exposes
    exposed_ports: Callable[[str], Iterable[str]] = lambda _image: ()
    # A free host port within each range, other than some that are named. None where nobody can tell.
    choose_ports: Callable[[list[Range], list[int]], list[str] | None] = lambda _limits, _named: None
    exists: Callable[[str], bool] = lambda _path: True
    # The CDI names of each of the repo's running containers
    names_in_use: Callable[[], Sequence[str]] = tuple
    # How many of the pool's cards of a kind the caller could have at once
    free_in_pool: Callable[[str], int] = lambda _kind: 0
    # The most memory that the daemon can let a container lock. -1 is any amount.
    most_locked: int = -1


@dataclass
class Draft:
    document: dict[str, Any]
    settings: Settings
    faults: Faults
    warnings: list[str] = field(default_factory=list)

    @property
    def host_config(self) -> dict[str, Any]:
        host_config: dict[str, Any] = self.document.setdefault("HostConfig", {})
        return host_config

    def variable(self, name: str) -> str | None:
        entries = (entry.partition("=") for entry in reversed(self.document.get("Env", [])))
        return next((value for key, is_set, value in entries if key == name and is_set), None)


def uses_host_network(host_config: dict[str, Any]) -> bool:
    return host_config.get("NetworkMode") == "host"


def judge_network(draft: Draft) -> None:
    """The daemon has a network namespace of its own, so that to it "host" is the repo's."""
    settings, endpoints = draft.settings, draft.document.get("NetworkingConfig", {}).get("EndpointsConfig", ())
    if not (uses_host_network(draft.host_config) or "host" in endpoints):
        return
    if not settings.translates:
        draft.faults.add(_host_network_refusal(settings))
        return
    reach = [f"on the ports {spelt(settings.ports)}"] if settings.ports else []
    reach += ["on a shared port that is named, as in -p 8000:8000"] if settings.shared_ports else []
    draft.warnings.append(
        f"--network host is the network of repo {settings.repo}, not the machine's. A server that listens on 0.0.0.0 "
        f"answers from outside {', and '.join(reach) or 'only once the operator gives the repo `ports`'}."
    )


def _host_network_refusal(settings: Settings) -> Refusal:
    lack = "" if settings.ports or settings.shared_ports else ", once the operator has given the repo `ports`"
    return Refusal(
        '--network host (HostConfig.NetworkMode "host") is refused: the host\'s network is closed. Leave it out, and '
        f"publish ports with -p{lack}. {OR_TRANSLATE}"
    )


def judge_privilege(draft: Draft, name: str) -> None:
    """No container gets it. The tools that ask for it on their own are not after a device."""
    if is_unset(draft.host_config.pop("Privileged", None)):
        return
    image, refused = draft.document.get("Image", "").rpartition("/")[2], "HostConfig.Privileged is refused:"
    if re.match(r"ryuk($|[:@])", image) or name.startswith("testcontainers-ryuk-"):
        draft.warnings.append(
            "Testcontainers' reaper needs no --privileged, which was dropped. `ryuk.container.privileged=false` in "
            "~/.testcontainers.properties stops it from asking."
        )
    elif re.match(r"buildkit($|[:@])", image):
        draft.faults.add(
            Refusal(f"{refused} a builder container would control the whole host. Run `docker buildx use default`.")
        )
    elif re.match(r"docker:.*dind", image):
        cure = "Bind /var/run/docker.sock instead, once the operator has set `docker_socket: true`."
        draft.faults.add(Refusal(f"{refused} Docker in Docker would control the whole host. {cure}"))
    else:
        draft.faults.add(HardwareRefusal(f"{refused} --privileged opens every device on the host. Leave it out."))


def allow_locking(draft: Draft, most_locked: int) -> None:
    """In a user namespace IPC_LOCK lifts no limit, so the limit itself is lifted."""
    added = draft.host_config.get("CapAdd") or ()
    if any(name.upper().endswith("IPC_LOCK") for name in ([added] if isinstance(added, str) else added)):
        others = [limit for limit in draft.host_config.get("Ulimits") or () if limit.get("Name") != "memlock"]
        draft.host_config["Ulimits"] = [*others, {"Name": "memlock", "Soft": most_locked, "Hard": most_locked}]


def judge_security_options(draft: Draft) -> None:
    options = draft.host_config.get("SecurityOpt", ())
    for option in dict.fromkeys(option for option in options if re.fullmatch(DROPPED_OPTIONS, option)):
        draft.host_config["SecurityOpt"] = [each for each in draft.host_config["SecurityOpt"] if each != option]
        if draft.settings.translates:
            draft.warnings.append(f"--security-opt {option} was dropped. Debuggers need only --cap-add SYS_PTRACE.")
        else:
            draft.faults.add(
                Refusal(
                    f"HostConfig.SecurityOpt {quoted(option)} is refused: it loosens the sandbox. Leave it out: "
                    "debuggers need only --cap-add SYS_PTRACE."
                )
            )
