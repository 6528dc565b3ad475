"""What a repo's units and group are called."""

from __future__ import annotations

TARGET = "gpugate.target"
SEAL = "gpugate-seal.service"
SHELLS = "gpugate-shells.service"
WARDEN = "gpugate-warden.service"


def slice_of(repo: str) -> str:
    # systemd nests slices at each dash, which would put the repo g-x inside the fence of the repo g.
    return f"gpugate-{repo.replace('-', '.')}.slice"


def repo_of_slice(unit: str) -> str | None:
    """Return the repo whose slice this is."""
    if not (unit.startswith("gpugate-") and unit.endswith(".slice")):
        return None
    return unit.removeprefix("gpugate-").removesuffix(".slice").replace(".", "-")


def view(repo: str) -> str:
    return f"gpugate-view@{repo}.service"


def engine(repo: str) -> str:
    return f"gpugate-engine@{repo}.service"


def gate(repo: str) -> str:
    return f"gpugate-gate@{repo}.service"


def relay(repo: str, uid: int | str, kind: str = "socket") -> str:
    return f"gpugate-relay@{repo.replace('-', '.')}-{uid}.{kind}"


def scope(container_id: str) -> str:
    """Name the unit of a container of a root daemon, such as the machine's own."""
    return f"docker-{container_id}.scope"


def sockets(repo: str) -> tuple[str, str]:
    return f"gpugate-gate@{repo}.socket", f"gpugate-engine@{repo}.socket"


def group(repo: str) -> str:
    return f"gpugate-{repo}"
