"""The registry options that both modules take. The `registry` doc fragment describes them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._common.errors import GpugateError
from .client import Access
from .credentials import Credentials
from .image import Image, fetch_image

REGISTRY_ARGUMENTS: dict[str, dict[str, Any]] = {
    "platform": {"type": "str", "default": "linux/amd64"},
    "tls": {"type": "bool"},
    "validate_certs": {"type": "bool", "default": True},
    "ca_path": {"type": "path"},
    "username": {"type": "str"},
    "password": {"type": "str", "no_log": True},
    "timeout": {"type": "int", "default": 30},
}
REGISTRY_REQUIRED_TOGETHER = [("username", "password")]


def fetch_named_image(params: Mapping[str, Any]) -> Image:
    if not 1 <= params["timeout"] <= 3600:
        raise GpugateError(f"timeout is {params['timeout']}. Give a number of seconds from 1 to 3600.")
    credentials = Credentials(params["username"], params["password"] or "") if params["username"] else None
    access = Access(params["tls"], params["validate_certs"], params["ca_path"], credentials, params["timeout"])
    return fetch_image(params["image"], params["platform"], access)
