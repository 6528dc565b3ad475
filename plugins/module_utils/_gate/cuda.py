"""Telling a user, before the job starts, that its image will not run on this driver. It is a courtesy, not a lock."""

from __future__ import annotations

import os
import re
from typing import Any

from .._common.errors import GpugateError
from .._common.inventory_file import read_inventory
from .._images.container_check import check_container
from .policy.containers import Creation
from .policy.refusal import Refusal, quoted
from .policy.settings import Settings
from .relay.engine import Engine

_NVIDIA = "nvidia.com/"
_IMAGE_REFERENCE = re.compile(r"[\w.:@/\[\]-]+", re.ASCII)


def find_image(reference: str, settings: Settings, engine: Engine) -> dict[str, Any] | None:
    is_plain = _IMAGE_REFERENCE.fullmatch(reference)
    return engine.look_up(settings.engine_socket, f"/images/{reference}/json")[1] if is_plain else None


def cuda_warning(creation: Creation, image: dict[str, Any] | None, settings: Settings, engine: Engine) -> str | None:
    """Return a warning, or refuse. Whatever cannot be looked up passes: the engine reports a missing image itself."""
    names = {name for name in creation.devices if name.startswith(_NVIDIA)}
    reference = creation.document.get("Image", "")
    if not names or settings.cuda_check == "off":
        return None
    try:
        inventory = read_inventory(settings.inventory_path)
    except GpugateError as error:
        return f"this image was not checked against the driver. {error}"
    if inventory is None or image is None:
        return None
    newest_first = engine.look_up(settings.engine_socket, f"/images/{image['Id']}/history")[1] or []
    config = image.get("Config") or {}
    finding = check_container(
        image_env=config.get("Env") or [],
        image_labels=config.get("Labels") or {},
        history=[step.get("CreatedBy", "") for step in reversed(newest_first)],
        container_env=creation.document.get("Env", []),
        gpus=[gpu for gpu in inventory["gpus"] if names.intersection(gpu["cdi_names"])],
        platform=inventory["platform"],
        machine=os.uname().machine,
        architecture=image.get("Architecture") or "",
        sizes=[step.get("Size") or 0 for step in reversed(newest_first)],
    )
    if finding is None:
        return None
    if finding.incompatible and settings.cuda_check == "refuse":
        raise Refusal(
            f"the image {quoted(reference)} is refused: {finding.message} "
            "To run it anyway, add -e NVIDIA_DISABLE_REQUIRE=1."
        )
    return finding.message
