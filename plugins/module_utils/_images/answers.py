"""The answers of `cuda_compat_info` and `image_layers_info`.

The latter holds all of an image's contents, so that an image read once can be judged for many hosts.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .._base.commands import find_program, run
from .._base.errors import GpugateError
from .._base.text import excerpt, is_secret_name, mask
from .._base.versions import Version, dotted, leading_version
from .._cards.record import read_inventory
from .advice.slimming import advise
from .advice.waste import find_waste
from .cuda.cards import HostCard, Supposition, cards_of, driver_ceiling
from .cuda.contents import CUDA, Contents, Copy, IdleProgram, Kernels, OwnDriver, RocmBuild
from .cuda.fit import releases, suitable_base, suitable_pytorch, wheel_index
from .cuda.verdict import Assessment, assess, cards_that_count, highest_driver, lowest_drivers, worst
from .examine import Examined
from .history.steps import BuildStep, environment, read_steps, split_entry
from .image import Image

_MAX_SHOWN_STEP = 2_000
_MAX_KNOWN_SECRETS = 100
# A shorter value, such as the 1 of USE_AUTH=1, would match all over the text.
_SHORTEST_SECRET = 6


def version_result(version: Version) -> str | None:
    return dotted(version) or None


def _version(text: str | None) -> Version:
    return leading_version(text or "", 3)


def suitable_result(cards: Sequence[HostCard]) -> dict[str, Any]:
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
        "loaded_by": [mask(name) for name in copy.loaded_by],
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
        release=_version(result["framework_version"]),
        file=result["file"] or "",
        kernels=_kernels(result["kernels"]) if result["kernels"] else None,
        unused=result["unused"] or "",
        loaded_by=tuple(result["loaded_by"]),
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
            "doubts": [mask(doubt) for doubt in contents.doubts],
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
    requirements, code = result["cuda_requirements"], result["gpu_code"]
    own = code["own_driver"]
    return Contents(
        copies=tuple(map(_copy, result["cuda_copies"])),
        requirements=tuple(requirements["expressions"]),
        requirements_disabled=requirements["disabled"],
        compat=_version(requirements["compat"]),
        compat_branches=tuple(requirements["compat_branches"]),
        architecture=result["platform"].split("/")[1],
        other_architectures=tuple(code["other_architectures"]),
        files_read=result["layers_read"],
        unseen=tuple(code["unseen"]),
        doubts=tuple(code["doubts"]),
        idle=tuple(IdleProgram(**each) for each in code["idle"]),
        rocm=tuple(RocmBuild(each["framework"], tuple(each["targets"]), each["file"]) for each in code["rocm"]),
        extensions=tuple(map(_kernels, code["extensions"])),
        own_driver=OwnDriver(own["named_by"], _version(own["release"])) if own else None,
    )


def cards_in_question(
    inventory_path: Path, supposition: Supposition, wsl: bool, architecture: str = ""
) -> list[HostCard]:
    described = supposition.names_driver and supposition.names_card
    inventory = None if described else read_inventory(inventory_path)
    if inventory is None and not supposition.names_driver:
        raise GpugateError(
            f"There is no inventory at {inventory_path}. Run site.yml or gpu_inventory first, or give driver_version."
        )
    cards = cards_of([inventory] if inventory else [])
    if supposition.names_driver:
        cards = [card for card in cards if not card.target] or [HostCard(wsl=wsl)]
    return [replace(card, architecture=architecture or card.architecture) for card in supposition.applied_to(cards)]


def installed_toolkit() -> str | None:
    """Return the release of the host's own nvcc. It is reported only so that nobody takes it for the ceiling."""
    try:
        output = run(find_program("nvcc") or "/usr/local/cuda/bin/nvcc", "--version", timeout=10)
    except GpugateError:
        return None
    match = re.search(r"release ([0-9]+\.[0-9]+)", output.stdout)
    return match[1] if match else None


def describe_compatibility(contents: Contents, cards: Sequence[HostCard], toolkit: str | None) -> dict[str, Any]:
    assessments = [assess(contents, card) for card in cards_that_count(contents, cards) or [HostCard()]]
    deciding = worst(assessments)
    outcomes = [each.requirement for each in assessments]
    requirement = min(outcomes, key=lambda outcome: (False, None, True).index(outcome.satisfied))
    runtimes = [copy.version for copy in contents.in_use() or contents.live(CUDA)]
    reasons = [*map(mask, _reasons(deciding, assessments)), *_about_numbers(deciding.card, toolkit)]
    drivers = [lowest_drivers(contents, each.card) for each in assessments]
    return {
        "requirement_satisfied": requirement.satisfied,
        "requirement_error": requirement.error and excerpt(requirement.error, 400),
        "verdict": deciding.verdict.value if cards else "unknown",
        "decided_by": (mask(deciding.judgements[0].file) if cards else "") or None,
        "layers_read": contents.files_read,
        "suitable": suitable_result(cards),
        "reasons": reasons if cards else ["The inventory lists no NVIDIA GPU. Give driver_version to ask about one."],
        "driver_cuda": version_result(deciding.card.ceiling),
        "toolkit_cuda": toolkit,
        "runtime_cuda": version_result(max(runtimes, default=())),
        "lowest_native_driver": highest_driver([native for native, _at_all in drivers]),
        "lowest_driver": highest_driver([at_all for _native, at_all in drivers]),
        "cuda_copies": [{**copy_result(copy), "verdict": verdict.value} for copy, verdict in deciding.by_copy],
        "cards": [_card_result(each) for each in assessments] if cards else [],
    }


def _reasons(deciding: Assessment, assessments: Sequence[Assessment]) -> Iterator[str]:
    """Give the deciding card's reasons, then what differs for each other card."""
    for assessment in (deciding, *(each for each in assessments if each is not deciding)):
        for reason in assessment.reasons:
            shared = all(reason in each.reasons for each in assessments)
            if not shared:
                yield f"{assessment.card.name or 'One card'}: {reason}"
            elif assessment is deciding:
                yield reason


def _about_numbers(card: HostCard, toolkit: str | None) -> Iterator[str]:
    usual = driver_ceiling(card.driver_number, card.wsl)
    if usual and usual != card.ceiling:
        yield (
            f"Driver {card.driver} usually supports up to CUDA {dotted(usual)}, not {dotted(card.ceiling)}. Give "
            "the CUDA Version that nvidia-smi prints, not the version of nvcc or of an image."
        )
    if toolkit:
        yield f"The host's own toolkit (nvcc {toolkit}) plays no part: a container brings its own runtime."


def _card_result(assessment: Assessment) -> dict[str, Any]:
    card = assessment.card
    return {
        "name": card.name or None,
        "driver_version": card.driver or None,
        "brand": card.brand or None,
        "compute_capability": version_result(card.capability),
        "requirement_satisfied": assessment.requirement.satisfied,
        "verdict": assessment.verdict.value,
    }


def describe_layers(examined: Examined, cards: Sequence[HostCard]) -> dict[str, Any]:
    image, contents, tree = examined.image, examined.contents, examined.tree
    steps = read_steps(image.history, environment(image.env))
    if tree is None:
        ways = advise(contents, steps, image.step_sizes, cards)
    else:
        ways = find_waste(tree, [layer.step for layer in image.layers], steps, contents, cards)
    secrets = _known_secrets(image, steps)
    return {
        "image": image.name,
        "digest": image.digest,
        "platform": image.platform,
        "size": sum({layer.digest or layer.step: layer.size for layer in image.layers}.values()),
        "unpacked_size": tree and sum(tree.layer_sizes),
        "layers": [
            {
                "digest": layer.digest or None,
                "size": layer.size,
                "unpacked_size": tree and tree.layer_sizes[place],
                "step": layer.step,
                "created_by": None if layer.step is None else _shown_step(image.history[layer.step], secrets),
            }
            for place, layer in enumerate(image.layers)
        ],
        **contents_result(contents),
        "advice": [
            {
                "kind": advice.kind,
                "text": mask(advice.text),
                "saves": advice.saves,
                "saves_at_most": advice.saves_at_most,
                "steps": list(advice.steps),
                "paths": list(advice.paths),
                "cuda": version_result(advice.cuda),
            }
            for advice in ways
        ],
        "suitable": suitable_result(cards),
        "notes": [*map(mask, _notes(examined, steps, bool(secrets))), *examined.notes],
    }


def _known_secrets(image: Image, steps: Sequence[BuildStep]) -> list[str]:
    """Return the values of variables with a secret's name, longest first, to be masked wherever they recur."""
    settings = [*environment(image.env).items(), *(pair for step in steps for pair in step.settings.items())]
    values = {" ".join(value.split()) for name, value in settings if is_secret_name(name[:100])}
    plausible = (value for value in values if len(value) >= _SHORTEST_SECRET)
    return sorted(plausible, key=lambda value: (-len(value), value))[:_MAX_KNOWN_SECRETS]


def _shown_step(created_by: str, secrets: Sequence[str]) -> str:
    instruction, text, _arguments = split_entry(created_by)
    return excerpt(f"{instruction} {text}", _MAX_SHOWN_STEP, secrets) if text else ""


def _notes(examined: Examined, steps: Sequence[BuildStep], has_secrets: bool) -> Iterator[str]:
    image, contents = examined.image, examined.contents
    if any(layer.step is None for layer in image.layers):
        state = "does not match its layers" if image.history else "is missing"
        yield f"The image's history {state}, so sizes are not paired with steps."
    if len(steps) < len(image.history):
        yield f"The history is too long to read whole; only its last {len(steps)} steps were searched."
    if not contents.files_read:
        for framework in contents.system_cuda_users:
            yield f"{framework} brings no CUDA and loads the image's; check that it was built for that release."
    if contents.unseen:
        yield "The history does not show all that is installed. With the layers read, the copies and savings are exact."
    if has_secrets:
        yield "A variable has a secret's name, and anybody who can pull the image can read it. Use a secret mount."
