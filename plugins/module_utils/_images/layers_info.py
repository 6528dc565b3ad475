"""The answer of `image_layers_info`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from .._common.masking import excerpt, is_secret_name
from .._cuda.cards import Card
from .._cuda.contents import Contents
from .advice.slimming import advise
from .history.steps import Step, environment, read_steps, split_entry
from .registry.image import Image
from .results import contents_result, version_result

_MAX_SHOWN_STEP = 2_000
_MAX_KNOWN_SECRETS = 100
# A shorter value, such as the 1 of USE_AUTH=1, would match all over the text.
_SHORTEST_SECRET = 6


def describe_layers(image: Image, cards: Sequence[Card]) -> dict[str, Any]:
    contents = image.contents()
    steps = read_steps(image.history, environment(image.env))
    sizes = {layer.step: layer.size for layer in image.layers if layer.step is not None}
    secrets = _known_secrets(image, steps)
    return {
        "image": image.name,
        "digest": image.digest,
        "platform": image.platform,
        "size": sum({layer.digest: layer.size for layer in image.layers}.values()),
        "layers": [
            {
                "digest": layer.digest,
                "size": layer.size,
                "step": layer.step,
                "created_by": None if layer.step is None else _shown_step(image.history[layer.step], secrets),
            }
            for layer in image.layers
        ],
        **contents_result(contents),
        "advice": [
            {
                "kind": advice.kind,
                "text": advice.text,
                "saves_at_most": advice.saves_at_most,
                "steps": list(advice.steps),
                "cuda": version_result(advice.cuda),
            }
            for advice in advise(contents, steps, sizes, cards)
        ],
        "notes": list(_notes(image, contents, steps, bool(secrets))),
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


def _notes(image: Image, contents: Contents, steps: Sequence[Step], has_secrets: bool) -> Iterator[str]:
    if any(layer.step is None for layer in image.layers):
        state = "does not match its layers" if image.history else "is missing"
        yield f"The image's history {state}, so sizes are not paired with steps."
    if len(steps) < len(image.history):
        yield f"The history is too long to read whole; only its last {len(steps)} steps were searched."
    if contents.opaque_steps:
        places = ", ".join(map(str, contents.opaque_steps[:10]))
        yield f"Packages are installed from a file (step {places}), which may bring more copies of CUDA."
    for framework in contents.system_cuda_users:
        yield f"{framework} brings no CUDA of its own and loads the image's; check that it was built for that release."
    if has_secrets:
        yield "A variable has a secret's name, and anybody who can pull the image can read it. Use a secret mount."
