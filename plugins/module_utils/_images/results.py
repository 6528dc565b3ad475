"""An image's contents as a module returns them, and back, so that an image read once can be judged for many hosts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._base.text import mask
from .._base.versions import Version, dotted, leading_version
from .cuda.cards import Card
from .cuda.contents import Contents, Copy, Idle, Kernels, OwnDriver, RocmBuild
from .cuda.suitable import releases, suitable_base, suitable_pytorch, wheel_index


def version_result(version: Version) -> str | None:
    return dotted(version) or None


def _version(text: str | None) -> Version:
    return leading_version(text or "", 3)


def suitable_result(cards: Sequence[Card]) -> dict[str, Any]:
    nvidia = [card for card in cards if not card.target]
    build = suitable_pytorch(nvidia)
    return {
        "base_cuda": version_result(suitable_base(nvidia)),
        "pytorch_index": build and wheel_index(build),
        "pytorch_releases": build and releases(build),
    }


def _kernels_result(kernels: Kernels) -> dict[str, Any]:
    return {
        "file": mask(kernels.file),
        "fatbins": [{"targets": list(targets), "count": count} for targets, count in kernels.groups],
        "ptx_isa": version_result(kernels.ptx_isa),
    }


def _kernels(result: Mapping[str, Any]) -> Kernels:
    groups = tuple((tuple(group["targets"]), group["count"]) for group in result["fatbins"])
    return Kernels(result["file"], groups, _version(result["ptx_isa"]))


def copy_result(copy: Copy) -> dict[str, Any]:
    return {
        "library": copy.library,
        "version": version_result(copy.version),
        "source": copy.source,
        "framework": copy.framework or None,
        "framework_version": version_result(copy.release),
        "certainty": "stated" if copy.stated else "inferred",
        "evidence": mask(copy.evidence),
        "file": mask(copy.file) or None,
        "kernels": copy.kernels and _kernels_result(copy.kernels),
        "steps": list(copy.steps),
        "removed": copy.removed,
        "unused": copy.unused or None,
    }


def _copy(result: Mapping[str, Any]) -> Copy:
    return Copy(
        library=result["library"],
        version=_version(result["version"]),
        source=result["source"],
        evidence=result["evidence"],
        stated=result["certainty"] == "stated",
        framework=result["framework"] or "",
        steps=tuple(result["steps"]),
        removed=result["removed"],
        release=_version(result.get("framework_version")),
        file=result.get("file") or "",
        kernels=_kernels(result["kernels"]) if result.get("kernels") else None,
        unused=result.get("unused") or "",
    )


def contents_result(contents: Contents) -> dict[str, Any]:
    own = contents.own_driver
    return {
        "layers_read": contents.files_read,
        "cuda_copies": [copy_result(copy) for copy in contents.copies],
        "cuda_requirements": {
            "expressions": [mask(expression) for expression in contents.requirements],
            "disabled": contents.requirements_disabled,
            "compat": version_result(contents.compat),
            "compat_branches": list(contents.compat_branches),
        },
        "gpu_code": {
            "unseen": [mask(doubt) for doubt in contents.unseen],
            "idle": [
                {
                    "reason": mask(each.reason),
                    "cure": each.cure,
                    "file": mask(each.file),
                    "meant_for_gpu": each.meant_for_gpu,
                }
                for each in contents.idle
            ],
            "rocm": [
                {"framework": each.framework, "targets": list(each.targets), "file": mask(each.file)}
                for each in contents.rocm
            ],
            "extensions": [_kernels_result(each) for each in contents.extensions],
            "own_driver": own and {"named_by": mask(own.named_by), "release": version_result(own.release)},
            "other_architectures": list(contents.other_architectures),
        },
    }


def contents_from_result(result: Mapping[str, Any]) -> Contents:
    """A result that release 1.0 stored lacks `gpu_code`, and some keys of each copy."""
    requirements, code = result["cuda_requirements"], result.get("gpu_code", {})
    own = code.get("own_driver")
    return Contents(
        copies=tuple(map(_copy, result["cuda_copies"])),
        requirements=tuple(requirements["expressions"]),
        requirements_disabled=requirements["disabled"],
        compat=_version(requirements["compat"]),
        compat_branches=tuple(requirements["compat_branches"]),
        architecture=result["platform"].split("/")[1],
        other_architectures=tuple(code.get("other_architectures", ())),
        files_read=result.get("layers_read", False),
        unseen=tuple(code.get("unseen", ())),
        idle=tuple(Idle(**each) for each in code.get("idle", ())),
        rocm=tuple(RocmBuild(each["framework"], tuple(each["targets"]), each["file"]) for each in code.get("rocm", ())),
        extensions=tuple(map(_kernels, code.get("extensions", ()))),
        own_driver=OwnDriver(own["named_by"], _version(own["release"])) if own else None,
    )
