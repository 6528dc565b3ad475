"""Where an image's bytes go, from its files. Each file counts for one cause at most, so the savings add up."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..._base.text import excerpt
from ..cuda.cards import HostCard
from ..cuda.contents import Contents
from ..history.steps import BuildStep
from ..layers.tree import Tree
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
_SYSTEM_CUDA = re.compile(
    r"usr/local/cuda[^/]*/|opt/nvidia/nsight|usr/(?:lib|include)[^/]*/(?:[\w-]+/)?(?:lib)?(?:cudnn|nccl)"
)
_SYSTEM_CUDNN = re.compile(r"usr/(?:lib|include)[^/]*/(?:[\w-]+/)?(?:lib)?cudnn")
# A compiler that runs in the container, as Triton's does, links with the system's and CUDA's own.
_STATIC = re.compile(r"(?!libcudadevrt|libcudart_static|libgcc|libc_nonshared).*\.a$")
_WORTH_A_REBUILD = 20_000_000
_NAMED_PATHS = 3
_MAX_LOTS = 20_000

# The marks that a file's paths may have. Each of `_CACHES` has the bit of its place in that table.
_ALIVE, _IN_CUDA, _IN_CUDNN, _IS_STATIC, _IS_WEIGHTS = (1 << (len(_CACHES) + bit) for bit in range(5))
_CACHE_FOLDERS = [re.compile(f"(?:^|/)(?:{place})") for _name, place, _cure in _CACHES]


@dataclass(eq=False)
class _Lot:
    """One large file, or all the small ones of a layer that have the same marks and the same fate."""

    layer: int
    marks: int
    lost_in: int
    folder: str
    crc: int | None
    size: int = 0
    stored: int = 0
    largest: list[tuple[int, str]] = field(default_factory=list)


class _Claims:
    """Hands each file to the first cause that claims it."""

    def __init__(self, lots: list[_Lot], layer_steps: Sequence[int | None]) -> None:
        self.left = lots
        self.layer_steps = layer_steps

    def claim(self, advice: Advice, test: Callable[[_Lot], object]) -> Iterator[Advice]:
        claimed = list(filter(test, self.left))
        if _size(claimed) >= _WORTH_A_REBUILD:
            taken = set(claimed)
            self.left = [lot for lot in self.left if lot not in taken]
            yield self.priced(advice, claimed)

    def priced(self, advice: Advice, lots: Sequence[_Lot]) -> Advice:
        steps = {self.layer_steps[lot.layer] for lot in lots}
        largest = sorted((file for lot in lots for file in lot.largest), key=lambda file: -file[0])[:_NAMED_PATHS]
        return replace(
            advice,
            steps=tuple(sorted(step for step in steps if step is not None)),
            saves=_size(lots),
            saves_at_most=sum(lot.stored for lot in lots),
            paths=tuple(excerpt(f"/{path}", 300) for _size, path in largest),
        )


def find_waste(
    tree: Tree,
    layer_steps: Sequence[int | None],
    steps: Sequence[BuildStep],
    contents: Contents,
    cards: Sequence[HostCard],
) -> list[Advice]:
    """Return the advice, largest saving first."""
    by_index = {step.index: step for step in steps}
    copying = {
        step.index for step in steps if step.instruction in ("COPY", "ADD") and COPIES_CONTEXT.fullmatch(step.text)
    }
    contexts = [layer for layer, index in enumerate(layer_steps) if index in copying]
    claims = _Claims(_lots(tree, set(contexts)), layer_steps)
    about_cuda = {advice.kind: advice for advice in advice_on_cuda(contents, cards)}
    found = list(_dead_files(claims, by_index))
    for bit, (name, _place, cure) in enumerate(_CACHES):
        found += claims.claim(Advice("cache", f"The build leaves behind {name}. {cure}"), _marked(1 << bit))
    for kind, test in (
        ("unused_base_cuda", _marked(_IN_CUDA)),
        ("unused_base_cudnn", _marked(_IN_CUDNN)),
        ("runtime_base", lambda lot: lot.marks & _IN_CUDA and layer_steps[lot.layer] in contents.devel_steps),
    ):
        found += claims.claim(about_cuda[kind], test) if kind in about_cuda else ()
    static = (
        "Static libraries serve only a linker. Delete them in the step that installs them, or build in a stage. "
        "Keep the compiler's own, and libcudadevrt.a and libcudart_static.a, for code that is compiled as it runs."
    )
    found += claims.claim(Advice("static_libraries", static), _marked(_IS_STATIC))
    weights = Advice("model_weights", f"The image holds model weights. {WEIGHTS_CURE}")
    found += claims.claim(weights, lambda lot: lot.crc is not None and lot.marks & _IS_WEIGHTS)
    found += _duplicates(claims)
    found += _build_contexts(claims, contexts)
    found += [replace(about_cuda[kind], steps=()) for kind in about_cuda.keys() & {"mixed_cuda_builds"}]
    return sorted(found, key=lambda advice: -(advice.saves or 0))


def _size(lots: Sequence[_Lot]) -> int:
    return sum(lot.size for lot in lots)


def _marked(mark: int) -> Callable[[_Lot], object]:
    return lambda lot: lot.marks & mark


def _cache_marks(folder: str) -> int:
    if not any(word in folder for word in ("cache", "/pkgs/", "/apt/", ".git/")):
        return 0
    return sum(1 << bit for bit, place in enumerate(_CACHE_FOLDERS) if place.search(folder))


def _marks(tree: Tree) -> list[int]:
    """Return the marks that all paths of each file have. A cache that a symlink leads into is in use, and no mark."""
    marks, shared, in_use = [0] * len(tree.lost_in), {0: 0}, 0
    last_folder, of_folder = None, 0
    for folder, name, node in tree.walk():
        if folder != last_folder:
            last_folder, of_folder = folder, _cache_marks(folder)
        if isinstance(node, str):
            in_use |= _cache_marks(f"{posixpath.join(folder, node)}/") & ~of_folder
            continue
        path = folder + name
        own = _ALIVE | of_folder
        if path.startswith(("usr/", "opt/")):
            own |= (_IN_CUDA if _SYSTEM_CUDA.match(path) else 0) | (_IN_CUDNN if _SYSTEM_CUDNN.match(path) else 0)
        if _STATIC.match(name):
            own |= _IS_STATIC
        own &= marks[node] or own
        # One object for each value, where a million files would each have their own.
        marks[node] = shared.setdefault(own, own)
    return [shared.setdefault(each & ~in_use, each & ~in_use) for each in marks] if in_use else marks


def _lots(tree: Tree, contexts: set[int]) -> list[_Lot]:
    marks, lots = _marks(tree), dict[object, _Lot]()
    for number, layer, entry in tree.entries():
        if not entry.size:
            continue
        own, is_large = marks[number], entry.crc is not None
        own |= _IS_WEIGHTS if is_large and not tree.lost_in[number] and _WEIGHTS.search(entry.path) else 0
        lost_in = 0 if own else tree.lost_in[number]
        by_folder = layer in contexts and (is_large or len(lots) < _MAX_LOTS)
        folder = "/".join(entry.path.split("/", 2)[:2]) if by_folder else ""
        key = number if is_large else (layer, own, lost_in, folder)
        lot = lots.get(key) or lots.setdefault(key, _Lot(layer, own, lost_in, folder, entry.crc))
        lot.size, lot.stored = lot.size + entry.size, lot.stored + entry.stored
        if len(lot.largest) < _NAMED_PATHS or entry.size > lot.largest[-1][0]:
            lot.largest = sorted([*lot.largest, (entry.size, entry.path[:300])], key=lambda file: -file[0])[
                :_NAMED_PATHS
            ]
    return list(lots.values())


def _dead_files(claims: _Claims, steps: Mapping[int, BuildStep]) -> Iterator[Advice]:
    groups: dict[int, list[_Lot]] = {}
    for lot in claims.left:
        if lot.lost_in:
            groups.setdefault(lot.lost_in, []).append(lot)
    for lost_in, lots in groups.items():
        index = claims.layer_steps[abs(lost_in) - 1]
        culprit = f"Layer {abs(lost_in)}" if index is None else f"Step {index}"
        if lost_in > 0:
            advice = Advice("deleted", f"{culprit} deletes files, which stay in their layer. {DELETE_CURE}")
        elif index is not None and index in steps and REWRITES.search(steps[index].text):
            text = f"{culprit} changes the files' owner or mode, which stores them again. {REWRITE_CURE}"
            advice = Advice("overwritten", text)
        else:
            text = f"{culprit} replaces files, which stay in their layer. Install or copy each of them only once."
            advice = Advice("overwritten", text)
        if _size(lots) >= _WORTH_A_REBUILD:
            yield claims.priced(advice, lots)


def _duplicates(claims: _Claims) -> Iterator[Advice]:
    first: dict[tuple[int, int], _Lot] = {}
    originals = {}
    for lot in claims.left:
        if lot.marks and lot.crc is not None and first.setdefault((lot.size, lot.crc), lot) is not lot:
            originals[lot] = first[lot.size, lot.crc]
    if originals:
        example = excerpt(f"/{originals[max(originals, key=lambda lot: lot.size)].largest[0][1]}", 300)
        text = f"The same files are in two places, such as {example}. Install them once, and link to them."
        yield from claims.claim(Advice("duplicate", text), originals.__contains__)


def _build_contexts(claims: _Claims, layers: Sequence[int]) -> Iterator[Advice]:
    """Only its author knows what a program needs of its folder, so this promises no saving."""
    for layer in layers:
        lots = [lot for lot in claims.left if lot.layer == layer and lot.marks]
        folders: Counter[str] = Counter()
        for lot in lots:
            folders[lot.folder] += lot.size if lot.folder else 0
        if _size(lots) >= _WORTH_A_REBUILD:
            advice = Advice("build_context", f"This step copies the whole build context. {CONTEXT_CURE}")
            paths = tuple(excerpt(f"/{folder}", 300) for folder, _bytes in folders.most_common(_NAMED_PATHS))
            yield replace(claims.priced(advice, lots), saves=None, paths=paths)
