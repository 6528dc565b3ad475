"""The answer of `image_layers_info`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from .._base.text import excerpt, is_secret_name, mask
from .advice.slimming import advise
from .advice.waste import find_waste
from .cuda.cards import Card
from .examined import Examined
from .history.steps import Step, environment, read_steps, split_entry
from .image import Image
from .results import contents_result, suitable_result, version_result

_MAX_SHOWN_STEP = 2_000
_MAX_KNOWN_SECRETS = 100
# A shorter value, such as the 1 of USE_AUTH=1, would match all over the text.
_SHORTEST_SECRET = 6


def describe_layers(examined: Examined, cards: Sequence[Card]) -> dict[str, Any]:
    image, contents, tree = examined.image, examined.contents, examined.tree
    steps = read_steps(image.history, environment(image.env))
    unpacked: Counter[int] = Counter()
    if tree is None:
        ways = advise(contents, steps, image.step_sizes, cards)
    else:
        ways = find_waste(tree, [layer.step for layer in image.layers], steps, contents, cards)
        for blob in tree.blobs:
            unpacked[blob.layer] += blob.entry.size
    secrets = _known_secrets(image, steps)
    return {
        "image": image.name,
        "digest": image.digest,
        "platform": image.platform,
        "size": sum({layer.digest or layer.step: layer.size for layer in image.layers}.values()),
        "unpacked_size": tree and sum(unpacked.values()),
        "layers": [
            {
                "digest": layer.digest or None,
                "size": layer.size,
                "unpacked_size": tree and unpacked[place],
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


def _known_secrets(image: Image, steps: Sequence[Step]) -> list[str]:
    """Return the values of variables with a secret's name, longest first, to be masked wherever they recur."""
    settings = [*environment(image.env).items(), *(pair for step in steps for pair in step.settings.items())]
    values = {" ".join(value.split()) for name, value in settings if is_secret_name(name[:100])}
    plausible = (value for value in values if len(value) >= _SHORTEST_SECRET)
    return sorted(plausible, key=lambda value: (-len(value), value))[:_MAX_KNOWN_SECRETS]


def _shown_step(created_by: str, secrets: Sequence[str]) -> str:
    instruction, text, _arguments = split_entry(created_by)
    return excerpt(f"{instruction} {text}", _MAX_SHOWN_STEP, secrets) if text else ""


def _notes(examined: Examined, steps: Sequence[Step], has_secrets: bool) -> Iterator[str]:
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
