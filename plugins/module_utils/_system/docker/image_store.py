"""Which of Docker's two image stores holds a daemon's data. On the other one, its images and containers vanish."""

from __future__ import annotations

from pathlib import Path

from .stored_containers import read_containers

CLASSIC, CONTAINERD = "classic", "containerd"

# The classic store keeps manifests in containerd too, so only unpacked layers tell of the other.
_IMAGES = {
    CLASSIC: "image/*/imagedb/content/sha256/*",
    CONTAINERD: "containerd/daemon/io.containerd.snapshotter.v1.*/snapshots/*",
}


def store_in_use(engine_data: Path) -> str | None:
    """Where both have data, the store of a running job wins, then that of the container that was made last."""
    if containers := read_containers(engine_data):
        foremost = max(containers, key=lambda container: (container.is_running, container.created))
        return CLASSIC if any(engine_data.glob(f"image/*/layerdb/mounts/{foremost.id}")) else CONTAINERD
    with_images = [store for store, pattern in _IMAGES.items() if any(engine_data.glob(pattern))]
    return with_images[0] if len(with_images) == 1 else None
