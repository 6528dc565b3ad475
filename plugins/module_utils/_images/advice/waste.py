"""Where an image's bytes go, from its files. Each file counts for one cause at most, so the savings add up."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from ..._base.text import excerpt
from ..cuda.cards import HostCard
from ..cuda.contents import Contents
from ..history.steps import BuildStep
from ..layers.tree import Blob, Tree
from .slimming import (
    CONTEXT_CURE,
    COPIES_CONTEXT,
    DELETE_CURE,
    REWRITE_CURE,
    REWRITES,
    WEIGHTS_CURE,
    Advice,
    advice_on_cuda,
)

# (what it is, where it lies, the cure). A file that is also linked from elsewhere costs nothing more.
_CACHES = (
    ("pip's cache", r"\.cache/pip/", "Pass --no-cache-dir, or use a cache mount."),
    ("uv's cache", r"\.cache/uv/|\.?uv[_-]cache/", "Pass --no-cache, or use a cache mount."),
    ("Poetry's cache", r"\.cache/pypoetry/(?:cache|artifacts)/", "Pass --no-cache, or use a cache mount."),
    (
        "conda's package cache",
        r"\.?[\w-]*(?:conda|mamba|forge)\w*/pkgs/",
        "End the step with `conda clean --all --force-pkgs-dirs`.",
    ),
    (
        "apt's lists and packages",
        r"var/(?:lib/apt/lists|cache/apt)/",
        "End the step with `apt-get clean; rm -rf /var/lib/apt/lists/*`.",
    ),
    ("dnf's cache", r"var/cache/(?:dnf|yum|libdnf5)/", "End the step with `dnf clean all`."),
    ("a compiler's cache", r"\.cache/(?:ccache|bazel|go-build)/|\.ccache/|\.npm/_cacache/", "Use a cache mount."),
    ("a git repository's history", r"\.git/", "List .git in .dockerignore, or delete it in the step that clones."),
)
_WEIGHTS = re.compile(
    r"\.(?:safetensors|gguf|ggml|ckpt|pth?|onnx|h5|keras|pdparams|msgpack)$|(?:model|weights)[^/]*\.bin$"
    r"|/models--[^/]+/blobs/|/models/blobs/"
)
_LEAST_WEIGHTS = 1_000_000
_SYSTEM_CUDA = re.compile(
    r"usr/local/cuda[^/]*/|opt/nvidia/nsight|usr/(?:lib|include)[^/]*/(?:[\w-]+/)?(?:lib)?(?:cudnn|nccl)"
)
_SYSTEM_CUDNN = re.compile(r"usr/(?:lib|include)[^/]*/(?:[\w-]+/)?(?:lib)?cudnn")
_WORTH_A_REBUILD = 20_000_000
_NAMED_PATHS = 3

_Test = Callable[[Blob], object]


class _Ledger:
    """Hands each file to the first cause that claims it."""

    def __init__(self, tree: Tree, layer_steps: Sequence[int | None]) -> None:
        self.left = [blob for blob in tree.blobs if blob.entry.size]
        self.layer_steps = layer_steps

    def claim(self, advice: Advice, test: _Test) -> Iterator[Advice]:
        claimed = list(filter(test, self.left))
        if _size(claimed) >= _WORTH_A_REBUILD:
            taken = set(claimed)
            self.left = [blob for blob in self.left if blob not in taken]
            yield self.priced(advice, claimed)

    def priced(self, advice: Advice, blobs: Sequence[Blob]) -> Advice:
        steps = {self.layer_steps[blob.layer] for blob in blobs}
        largest = sorted(blobs, key=lambda blob: -blob.entry.size)[:_NAMED_PATHS]
        return replace(
            advice,
            steps=tuple(sorted(step for step in steps if step is not None)),
            saves=_size(blobs),
            saves_at_most=sum(blob.entry.stored for blob in blobs),
            paths=tuple(excerpt(f"/{(blob.paths or [blob.entry.path])[0]}", 300) for blob in largest),
        )


def _size(blobs: Sequence[Blob]) -> int:
    return sum(blob.entry.size for blob in blobs)


def _wholly_in(pattern: re.Pattern[str]) -> _Test:
    return lambda blob: blob.paths and all(map(pattern.search, blob.paths))


def find_waste(
    tree: Tree,
    layer_steps: Sequence[int | None],
    steps: Sequence[BuildStep],
    contents: Contents,
    cards: Sequence[HostCard],
) -> list[Advice]:
    """Return the advice, largest saving first."""
    ledger, by_index = _Ledger(tree, layer_steps), {step.index: step for step in steps}
    about_cuda = {advice.kind: advice for advice in advice_on_cuda(contents, cards)}
    found = list(_dead_files(ledger, by_index))
    for name, place, cure in _CACHES:
        advice = Advice("cache", f"The build leaves behind {name}. {cure}")
        found += ledger.claim(advice, _wholly_in(re.compile(f"(?:^|/)(?:{place})")))
    for kind, test in (
        ("unused_base_cuda", lambda blob: blob.paths and _SYSTEM_CUDA.match(blob.paths[0])),
        ("unused_base_cudnn", lambda blob: blob.paths and _SYSTEM_CUDNN.match(blob.paths[0])),
        (
            "runtime_base",
            lambda blob: blob.paths and layer_steps[blob.layer] in contents.devel_steps and _is_devel(blob),
        ),
    ):
        found += ledger.claim(about_cuda[kind], test) if kind in about_cuda else ()
    static = "Static libraries serve only a linker. Delete *.a in the step that installs them, or build in a stage."
    found += ledger.claim(Advice("static_libraries", static), _wholly_in(re.compile(r"\.a$")))
    is_weights = _wholly_in(_WEIGHTS)
    weights = Advice("model_weights", f"The image holds model weights. {WEIGHTS_CURE}")
    found += ledger.claim(weights, lambda blob: blob.entry.size >= _LEAST_WEIGHTS and is_weights(blob))
    found += _duplicates(ledger)
    found += _build_contexts(ledger, by_index)
    found += [replace(about_cuda[kind], steps=()) for kind in about_cuda.keys() & {"mixed_cuda_builds"}]
    return sorted(found, key=lambda advice: -(advice.saves or 0))


def _is_devel(blob: Blob) -> bool:
    return bool(_SYSTEM_CUDA.match(blob.paths[0]))


def _dead_files(ledger: _Ledger, steps: Mapping[int, BuildStep]) -> Iterator[Advice]:
    groups: dict[tuple[int, bool], list[Blob]] = {}
    for blob in ledger.left:
        if not blob.paths and blob.lost_in is not None:
            groups.setdefault((blob.lost_in, blob.replaced), []).append(blob)
    for (layer, replaced), blobs in groups.items():
        index = ledger.layer_steps[layer]
        culprit = f"Layer {layer + 1}" if index is None else f"Step {index}"
        if not replaced:
            advice = Advice("deleted", f"{culprit} deletes files, which stay in their layer. {DELETE_CURE}")
        elif index is not None and index in steps and REWRITES.search(steps[index].text):
            text = f"{culprit} changes the files' owner or mode, which stores them again. {REWRITE_CURE}"
            advice = Advice("overwritten", text)
        else:
            text = f"{culprit} replaces files, which stay in their layer. Install or copy each of them only once."
            advice = Advice("overwritten", text)
        if _size(blobs) >= _WORTH_A_REBUILD:
            yield ledger.priced(advice, blobs)


def _duplicates(ledger: _Ledger) -> Iterator[Advice]:
    first: dict[tuple[int, int], Blob] = {}
    originals = {}
    for blob in ledger.left:
        if blob.paths and blob.entry.crc is not None:
            original = first.setdefault((blob.entry.size, blob.entry.crc), blob)
            if original is not blob:
                originals[blob] = original
    if originals:
        example = excerpt(f"/{originals[max(originals, key=lambda blob: blob.entry.size)].paths[0]}", 300)
        text = f"The same files are in two places, such as {example}. Install them once, and link to them."
        yield from ledger.claim(Advice("duplicate", text), originals.__contains__)


def _build_contexts(ledger: _Ledger, steps: Mapping[int, BuildStep]) -> Iterator[Advice]:
    """Only its author knows what a program needs of its folder, so this promises no saving."""
    for layer, index in enumerate(ledger.layer_steps):
        step = steps.get(-1 if index is None else index)
        if step and step.instruction in ("COPY", "ADD") and COPIES_CONTEXT.fullmatch(step.text):
            blobs = [blob for blob in ledger.left if blob.layer == layer and blob.paths]
            folders: Counter[str] = Counter()
            for blob in blobs:
                folders["/".join(blob.paths[0].split("/")[:2])] += blob.entry.size
            if _size(blobs) >= _WORTH_A_REBUILD:
                advice = Advice("build_context", f"This step copies the whole build context. {CONTEXT_CURE}")
                paths = tuple(excerpt(f"/{folder}", 300) for folder, _bytes in folders.most_common(_NAMED_PATHS))
                yield replace(ledger.priced(advice, blobs), saves=None, paths=paths)
