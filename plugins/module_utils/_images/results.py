"""An image's contents as a module returns them, and back, so that an image read once can be judged for many hosts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._common.masking import mask
from .._common.versions import Version, dotted, leading_version
from .._cuda.contents import Contents, Copy


def version_result(version: Version) -> str | None:
    return dotted(version) or None


def copy_result(copy: Copy) -> dict[str, Any]:
    return {
        "library": copy.library,
        "version": version_result(copy.version),
        "source": copy.source,
        "framework": copy.framework or None,
        "certainty": "stated" if copy.stated else "inferred",
        "evidence": mask(copy.evidence),
        "steps": list(copy.steps),
        "removed": copy.removed,
    }


def contents_result(contents: Contents) -> dict[str, Any]:
    return {
        "cuda_copies": [copy_result(copy) for copy in contents.copies],
        "cuda_requirements": {
            "expressions": [mask(expression) for expression in contents.requirements],
            "disabled": contents.requirements_disabled,
            "compat": version_result(contents.compat),
            "compat_branches": list(contents.compat_branches),
        },
    }


def contents_from_result(result: Mapping[str, Any]) -> Contents:
    requirements = result["cuda_requirements"]
    return Contents(
        copies=tuple(
            Copy(
                library=copy["library"],
                version=leading_version(copy["version"] or ""),
                source=copy["source"],
                evidence=copy["evidence"],
                stated=copy["certainty"] == "stated",
                framework=copy["framework"] or "",
                steps=tuple(copy["steps"]),
                removed=copy["removed"],
            )
            for copy in result["cuda_copies"]
        ),
        requirements=tuple(requirements["expressions"]),
        requirements_disabled=requirements["disabled"],
        compat=leading_version(requirements["compat"] or ""),
        compat_branches=tuple(requirements["compat_branches"]),
    )
