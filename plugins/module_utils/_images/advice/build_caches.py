"""Caches that a build step leaves in its layer. Deleting one in a later step frees nothing."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..history.steps import Step


class Leftover(NamedTuple):
    """`made_by` and `cleared_by` match a step's commands, one a line. `prevented_by` names variables."""

    name: str
    cure: str
    made_by: str
    cleared_by: str
    prevented_by: tuple[str, ...] = ()


_LEFTOVERS = (
    Leftover(
        "pip's cache",
        "Pass --no-cache-dir, or use a cache mount.",
        # uv links its cache into the environment, so that one costs nothing.
        r"(?<!uv )\bpip[0-9.]* (?:-\S+ ){0,4}install\b",
        r"--no-cache|\bcache (?:purge|clean)|^rm .*\.cache|type=cache",
        ("PIP_NO_CACHE_DIR",),
    ),
    Leftover(
        "conda's package cache",
        "End the same step with `conda clean --all`.",
        r"(?:conda|mamba) (?:env )?(?:install|create|update)\b",
        r"(?:conda|mamba) clean|^rm .*/pkgs|type=cache",
    ),
    Leftover(
        "apt's package lists, usually a small part of the layer",
        "End the same step with `rm -rf /var/lib/apt/lists/*`.",
        r"\bapt(?:-get)? (?:-\S+ ){0,4}update\b",
        r"^rm .*/var/lib/apt|dist-?clean|type=cache",
    ),
    Leftover(
        "dnf's cache",
        "End the same step with `dnf clean all`.",
        r"(?:dnf|yum) (?:-\S+ ){0,4}install\b",
        r"(?:dnf|yum) (?:-\S+ ){0,4}clean|^rm .*/var/cache|type=cache",
    ),
    Leftover(
        "a git repository's whole history",
        "Clone with --depth 1, or build in another stage.",
        r"^git clone\b",
        r"--depth|--filter|^rm -\w*r",
    ),
)


def find_leftovers(steps: Sequence[Step]) -> Iterator[tuple[Leftover, list[int]]]:
    """Yield each kind of leftover, with the steps that leave it."""
    scripts = ["\n".join(" ".join(command) for command in step.commands) for step in steps]
    for leftover in _LEFTOVERS:
        culprits = []
        for step, script in zip(steps, scripts):
            if any(name in step.settings for name in leftover.prevented_by):
                break
            if re.search(leftover.made_by, script, re.M) and not re.search(leftover.cleared_by, script, re.M):
                culprits.append(step.index)
        if culprits:
            yield leftover, culprits
