"""Who may use a gate at all."""

from __future__ import annotations

from .refusal import Refusal
from .settings import Settings


def is_member(uid: int, settings: Settings) -> bool:
    # A login keeps its groups after the account has left them, so the socket's mode is not enough.
    return uid == 0 or uid in settings.uids


def require_member(uid: int, settings: Settings) -> None:
    if not is_member(uid, settings):
        groups = f", or to the group {' or '.join(settings.groups)}" if settings.groups else ""
        raise Refusal(
            f"uid {uid} is not a member of repo {settings.repo}. Ask the operator to add you to its `users`{groups}."
        )
