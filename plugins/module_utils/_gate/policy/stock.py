"""Stock spellings that have nothing to do with cards: the host's network, and a looser sandbox."""

from __future__ import annotations

import re
from typing import Any

from ..._common.port_ranges import spelt
from .draft import OR_TRANSLATE, Draft
from .refusal import Refusal, quoted
from .settings import Settings

# Recipes ask for these for debuggers and for SELinux. The sandbox stays as it is.
DROPPED_OPTIONS = r"seccomp[=:]unconfined|label[=:]disable"
BUILD_ON_HOST_NETWORK = (
    "--network host (networkmode) is refused for a build: the host's network is closed. Leave it out: a build "
    f"reaches the same addresses without it. {OR_TRANSLATE}"
)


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
