"""Whose a container or a volume is, where an account such as a hub's acts for other people."""

from __future__ import annotations

from typing import Any

from ..._base.wishes import BY_LABEL, FOR_LABEL, LONGEST_OWNER, OWNER_LABEL
from .refusal import Refusal, quoted
from .settings import Settings


def owner_of_new(document: dict[str, Any], account: str, settings: Settings) -> str:
    """Return whose the container or volume is that `account` asks for."""
    labels = document.get("Labels")
    if not isinstance(labels, dict) or FOR_LABEL not in labels:
        return account
    if account not in settings.acts_for_others:
        raise Refusal(
            f"the label {FOR_LABEL} is refused: {account} may not act for others in repo {settings.repo}. Leave it "
            f"out, or ask the operator to add {account} to the repo's `acts_for_others`."
        )
    name = labels[FOR_LABEL]
    if not (isinstance(name, str) and 0 < len(name) <= LONGEST_OWNER and name.isprintable() and name == name.strip()):
        raise Refusal(
            f"the label {FOR_LABEL} names nobody. Give a name of at most {LONGEST_OWNER} printable characters, with "
            f"no space at either end, like {FOR_LABEL}=ada.",
            400,
        )
    # As in gpugate-warden, and in the reports' (unknown).
    if name.startswith(("gpugate-", "(")):
        raise Refusal(
            f"the label {FOR_LABEL} is refused: {quoted(name)} would pass for gpugate. Use another name.", 400
        )
    return name


def with_maker(document: dict[str, Any], account: str, settings: Settings) -> dict[str, Any]:
    """Where the label counts, each container gets it, so that none takes it from its image."""
    labels = document.get("Labels") or {}
    if isinstance(labels, dict) and (settings.acts_for_others or BY_LABEL in labels):
        return {**document, "Labels": {**labels, BY_LABEL: account}}
    return document


def started_for(container: dict[str, Any], account: str, settings: Settings) -> str | None:
    """Return for whom `account` starts a stored container, or None where the start is its own."""
    labels = (container.get("Config") or {}).get("Labels") or {}
    owner = labels.get(OWNER_LABEL)
    was_made_for_another = labels.get(BY_LABEL, owner) != owner
    return owner if account in settings.acts_for_others and was_made_for_another and owner != account else None
