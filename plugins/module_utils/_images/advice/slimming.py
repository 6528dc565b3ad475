"""Ways to slim an image, by its history. A saving is the size of the layers concerned, so savings overlap."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..._base.versions import Version, dotted
from ..cuda.cards import HostCard
from ..cuda.contents import CUDA, CUDNN, PROGRAM, Contents, Copy
from ..cuda.fit import Verdict, judge_copy
from ..cuda.tables import NATIVE_DRIVERS
from ..history.steps import BuildStep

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

_SYSTEM_SOURCES = frozenset({"base", "apt", "dnf", "runfile"})
_WORTH_A_REBUILD = 20_000_000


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


def find_leftovers(steps: Sequence[BuildStep]) -> Iterator[tuple[Leftover, list[int]]]:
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


def find_habits(steps: Sequence[BuildStep], sizes: Mapping[int, int]) -> Iterator[tuple[str, str, tuple[int, ...]]]:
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


def _makes(step: BuildStep, paths: Sequence[str]) -> bool:
    """Only a step that names a path, or copies everything into a folder above it, is taken to have made it."""
    destination = step.text.split()[-1].rstrip("/") if step.instruction in ("COPY", "ADD") and step.text else ""
    return any(path in step.text or (len(destination) > 1 and path.startswith(f"{destination}/")) for path in paths)


@dataclass(frozen=True)
class Advice:
    """`cuda` is the release that the advice says to move to, if any. `saves_at_most` is None where sizes are lost.

    Where the files were read, `saves` is their unpacked size, and `paths` are the largest of them.
    """

    kind: str
    text: str
    steps: tuple[int, ...] = ()
    cuda: Version = ()
    saves_at_most: int | None = None
    saves: int | None = None
    paths: tuple[str, ...] = ()


def advise(
    contents: Contents, steps: Sequence[BuildStep], sizes: Mapping[int, int], cards: Sequence[HostCard]
) -> list[Advice]:
    """Return the advice, largest saving first. `sizes` maps a step to the size of its layer."""
    found = [
        *advice_on_cuda(contents, cards),
        *_removed_copies(contents),
        *_caches(steps),
        *(Advice(*habit) for habit in find_habits(steps, sizes)),
    ]
    priced = [
        replace(advice, saves_at_most=sum(sizes.get(step, 0) for step in advice.steps))
        if sizes and advice.steps
        else advice
        for advice in found
    ]
    worthwhile = (each for each in priced if each.saves_at_most is None or each.saves_at_most >= _WORTH_A_REBUILD)
    return sorted(worthwhile, key=lambda advice: -(advice.saves_at_most or 0))


def advice_on_cuda(contents: Contents, cards: Sequence[HostCard]) -> list[Advice]:
    nvidia = [card for card in cards if not card.target]
    return [
        *_runtime_base(contents, nvidia),
        *_unused_system_copies(contents, nvidia),
        *_mixed_builds(contents, nvidia),
    ]


def _steps(copies: Iterable[Copy]) -> tuple[int, ...]:
    return tuple(sorted({step for copy in copies for step in copy.steps}))


def _system(contents: Contents, library: str) -> list[Copy]:
    return [copy for copy in contents.live(library) if copy.source in _SYSTEM_SOURCES]


def _bundled(contents: Contents, library: str) -> list[Copy]:
    return [copy for copy in contents.live(library) if copy.framework]


def _titles(copies: Iterable[Copy]) -> str:
    return " and ".join(copy.title for copy in copies)


def _worst_verdict(cuda: Version, copies: Sequence[Copy], cards: Sequence[HostCard]) -> Verdict:
    """Judge these copies as if rebuilt for `cuda`, with no help from a cuda-compat package."""
    verdicts = (
        judge_copy(replace(copy, version=cuda, kernels=None, steps=()), Contents(), card).verdict
        for copy in copies
        for card in cards
    )
    return max(verdicts, key=lambda verdict: verdict.severity, default=Verdict.UNKNOWN)


def _release_to_advise(copies: Sequence[Copy], cards: Sequence[HostCard]) -> Version:
    """Return a CUDA that every card runs, if possible one that the image already has, or () where none is known."""
    present = sorted({copy.version for copy in copies if copy.version}, reverse=True)
    choices = (
        (present, Verdict.NATIVE),
        (present, Verdict.MINOR_VERSION),
        (sorted(NATIVE_DRIVERS, reverse=True), Verdict.NATIVE),
    )
    suitable = (
        cuda for releases, wanted in choices for cuda in releases if _worst_verdict(cuda, copies, cards) is wanted
    )
    return next(suitable, ())


def _runtime_base(contents: Contents, cards: Sequence[HostCard]) -> Iterator[Advice]:
    if not contents.devel_steps or contents.needs_devel:
        return
    system = _system(contents, CUDA)[:1]
    cuda = system[0].version if system else ()
    if not cuda or _worst_verdict(cuda, system, cards) not in (Verdict.NATIVE, Verdict.MINOR_VERSION):
        cuda = ()
    # On another CUDA, whatever loads this one would not find its libraries.
    which = "the same CUDA" if contents.system_cuda_users or contents.unseen else "a CUDA that the hosts can run"
    base = f"the runtime image of {f'CUDA {dotted(cuda)}' if cuda else which}"
    text = (
        f"Keep devel for a build stage and ship on {base}, "
        "unless the program needs nvcc or CUDA's headers while it runs."
    )
    yield Advice("runtime_base", text, contents.devel_steps, cuda)


def _unused_system_copies(contents: Contents, cards: Sequence[HostCard]) -> Iterator[Advice]:
    if contents.system_cuda_users or contents.unseen or contents.doubts:
        return
    cuda, cudnn = _system(contents, CUDA), _system(contents, CUDNN)
    # The base's cuda-compat would go with it, and a host may need that to run the programs.
    verdicts = (
        judge_copy(copy, contents, card).verdict for copy in contents.live(CUDA) if copy not in cuda for card in cards
    )
    if cuda and _bundled(contents, CUDA) and Verdict.FORWARD_COMPAT not in verdicts:
        text = (
            f"The image has {_titles(_bundled(contents, CUDA))} as well as {_titles(cuda)}. "
            "Start from an image without CUDA, unless other code uses that copy."
        )
        yield Advice("unused_base_cuda", text, _steps([*cuda, *cudnn]))
    own_cudnn = [copy for copy in contents.live(CUDNN) if copy not in cudnn and (copy.framework or copy.file)]
    if cudnn and own_cudnn:
        text = (
            f"The image has {_titles(own_cudnn)} as well as {_titles(cudnn)}. "
            "Start from a tag without cudnn, unless other code uses that copy."
        )
        yield Advice("unused_base_cudnn", text, _steps(cudnn))


def _mixed_builds(contents: Contents, cards: Sequence[HostCard]) -> Iterator[Advice]:
    in_use = [
        *_bundled(contents, CUDA),
        *(_system(contents, CUDA) if contents.system_cuda_users and not contents.files_read else ()),
    ]
    builds = [copy for copy in in_use if copy.version]
    if len({copy.version for copy in builds}) < 2:
        return
    cuda = _release_to_advise(builds, cards)
    # Another program may live on the libraries of a build that would go.
    if any(copy.source == PROGRAM and copy.version[:1] != cuda[:1] for copy in contents.in_use()):
        return
    target = f"CUDA {dotted(cuda)}, which every host can run" if cuda else "one CUDA that the hosts can run"
    text = f"The image uses {_titles(builds)}. Install all frameworks in one step, built for {target}."
    yield Advice("mixed_cuda_builds", text, _steps(copy for copy in builds if copy.version != cuda), cuda)


def _removed_copies(contents: Contents) -> Iterator[Advice]:
    removed = [copy for copy in contents.copies if copy.removed and copy.library == CUDA]
    if removed:
        text = (
            f"A later step replaces or removes {_titles(removed[:5])}, whose files stay in the earlier layer. "
            "Install only the build that you want."
        )
        yield Advice("replaced_copy", text, _steps(removed))


def _caches(steps: Sequence[BuildStep]) -> Iterator[Advice]:
    for leftover, culprits in find_leftovers(steps):
        yield Advice("cache", f"The build leaves behind {leftover.name}. {leftover.cure}", tuple(culprits))
