"""Ways to slim an image. A saving is the size of the layers concerned, so it is an upper bound, and savings overlap."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ..._base.versions import Version, dotted
from ..cuda.cards import Card
from ..cuda.contents import CUDA, CUDNN, Contents, Copy
from ..cuda.copy_verdict import judge_copy
from ..cuda.judgement import Verdict
from ..cuda.tables import NATIVE_DRIVERS
from ..history.steps import Step
from .build_caches import find_leftovers
from .habits import find_habits

_SYSTEM_SOURCES = frozenset({"base", "apt", "dnf", "runfile"})
_WORTH_A_REBUILD = 20_000_000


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


def advise(contents: Contents, steps: Sequence[Step], sizes: Mapping[int, int], cards: Sequence[Card]) -> list[Advice]:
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


def advice_on_cuda(contents: Contents, cards: Sequence[Card]) -> list[Advice]:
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


def _worst_verdict(cuda: Version, copies: Sequence[Copy], cards: Sequence[Card]) -> Verdict:
    """Judge these copies as if rebuilt for `cuda`, with no help from a cuda-compat package."""
    verdicts = (
        judge_copy(replace(copy, version=cuda, kernels=None, steps=()), Contents(), card).verdict
        for copy in copies
        for card in cards
    )
    return max(verdicts, key=lambda verdict: verdict.severity, default=Verdict.UNKNOWN)


def _release_to_advise(copies: Sequence[Copy], cards: Sequence[Card]) -> Version:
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


def _runtime_base(contents: Contents, cards: Sequence[Card]) -> Iterator[Advice]:
    if not contents.devel_steps:
        return
    system = _system(contents, CUDA)[:1]
    cuda = system[0].version if system else ()
    if not cuda or _worst_verdict(cuda, system, cards) not in (Verdict.NATIVE, Verdict.MINOR_VERSION):
        cuda = ()
    base = f"the runtime image of CUDA {dotted(cuda)}" if cuda else "the runtime image of a CUDA that the hosts can run"
    text = (
        f"Keep devel for a build stage and ship on {base}, "
        "unless the program needs nvcc or CUDA's headers while it runs."
    )
    yield Advice("runtime_base", text, contents.devel_steps, cuda)


def _unused_system_copies(contents: Contents, cards: Sequence[Card]) -> Iterator[Advice]:
    if contents.system_cuda_users:
        return
    cuda, cudnn = _system(contents, CUDA), _system(contents, CUDNN)
    # The base's cuda-compat would go with it, and a host may need that to run the frameworks.
    verdicts = (judge_copy(copy, contents, card).verdict for copy in _bundled(contents, CUDA) for card in cards)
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


def _mixed_builds(contents: Contents, cards: Sequence[Card]) -> Iterator[Advice]:
    in_use = [
        *_bundled(contents, CUDA),
        *(_system(contents, CUDA) if contents.system_cuda_users and not contents.files_read else ()),
    ]
    builds = [copy for copy in in_use if copy.version]
    if len({copy.version for copy in builds}) < 2:
        return
    cuda = _release_to_advise(builds, cards)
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


def _caches(steps: Sequence[Step]) -> Iterator[Advice]:
    for leftover, culprits in find_leftovers(steps):
        yield Advice("cache", f"The build leaves behind {leftover.name}. {leftover.cure}", tuple(culprits))
