"""Steps that a history shows to store files twice, or to store what need not be in an image."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from ..history.steps import Step

REWRITES = re.compile(r"\bch(?:own|mod|grp) (?:\S+ ){0,3}?(?:-\w*R|--recursive)")
COPIES_CONTEXT = re.compile(r"(?:--\S+ )*\./? \S+")
REWRITE_CURE = "Set the owner and mode where the files are made: with COPY --chown and --chmod, or in the same RUN."
DELETE_CURE = "Delete them in the step that makes them, or keep them in a build stage or a cache mount."
CONTEXT_CURE = "List what the image does not need in .dockerignore."
WEIGHTS_CURE = "Keep weights on the host and bind them, so that they are stored once and a rebuild does not move them."

_DOWNLOADS_MODEL = re.compile(
    r"(?:huggingface-cli|hf) download|snapshot_download|hf_hub_download|from_pretrained|ollama pull|git lfs pull"
    r"|(?:wget|curl) .{0,500}\.(?:safetensors|gguf|ckpt|pth?|onnx)\b"
)


def find_habits(steps: Sequence[Step], sizes: Mapping[int, int]) -> Iterator[tuple[str, str, tuple[int, ...]]]:
    """Yield the kind, the text and the steps whose layers would shrink."""
    for place, step in enumerate(steps):
        if step.instruction in ("COPY", "ADD") and COPIES_CONTEXT.fullmatch(step.text):
            yield "build_context", f"This step copies the whole build context. {CONTEXT_CURE}", (step.index,)
        if step.instruction != "RUN":
            continue
        if REWRITES.search(step.text) and all(
            command[0].startswith(("ch", "user", "group", "mkdir")) for command in step.commands
        ):
            yield "overwritten", f"A change of owner or mode stores every file again. {REWRITE_CURE}", (step.index,)
        if _DOWNLOADS_MODEL.search(step.text):
            yield "model_weights", f"This step downloads a model. {WEIGHTS_CURE}", (step.index,)
        removed = [word.rstrip("/*") for command in step.commands if command[0] == "rm" for word in command[1:]]
        if sizes and all(command[0] in ("rm", "apt-get", "pip") for command in step.commands):
            paths = [path for path in removed[:20] if path.count("/") >= 1 and len(path) > 4 and "/apt/" not in path]
            makers = tuple(each.index for each in steps[:place][-50:] if _makes(each, paths) and each.index in sizes)
            if makers:
                yield "deleted", f"Step {step.index} deletes files, which stay in their layer. {DELETE_CURE}", makers


def _makes(step: Step, paths: Sequence[str]) -> bool:
    """Only a step that names a path, or copies everything into a folder above it, is taken to have made it."""
    destination = step.text.split()[-1].rstrip("/") if step.instruction in ("COPY", "ADD") and step.text else ""
    return any(path in step.text or (len(destination) > 1 and path.startswith(f"{destination}/")) for path in paths)
