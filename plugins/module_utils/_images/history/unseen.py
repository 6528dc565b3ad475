"""The steps that may have put GPU code into an image without its history showing which."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from .bundled_copies import Bundled
from .installs import Install, read_install
from .steps import Command, Step

# The smallest GPU frameworks are about this large when compressed, a CUDA program this, and no bare system more.
_FRAMEWORK_BYTES = 80_000_000
_PROGRAM_BYTES = 100_000
_SYSTEM_BYTES = 400_000_000

_HOUSEKEEPING = re.compile(
    r"apt(?:-\w+)?|add-apt-repository|dpkg\S*|(?:micro)?dnf|yum\S*|rpm|ldconfig|update-\S+|locale-gen|gpg|curl|wget"
    r"|rm|ln|mkdir|cd|ch(?:own|mod|grp)|(?:user|group)(?:add|mod)|add(?:user|group)|echo|printf|cat|sed|tee|touch|find"
    r"|set|export|source|\.|true|false|exit|test|\[+|fi|done|esac|for|case|sha[0-9]+sum|[0-9]"
)
_ABOUT_PYTHON = re.compile(
    r"(?:pip[0-9.]*|uv|conda|mamba) (?:clean|config|cache|list|check|activate|init)\b|\bvenv\b \S+$"
)
_PREFIX = re.compile(r"if|then|else|elif|do|!|sudo|env|\w+=.*|--mount=.*", re.DOTALL)
_BUILD_TOOLS = frozenset({"make", "cmake", "ninja", "bazel", "meson", "cargo", "setup.py"})
# These bring kernels of their own, which may serve fewer cards than the framework's.
_OWN_KERNELS = re.compile(r"vllm|sglang|tensorrt.*|python3-(?:torch|tensorflow).*|libtorch.*")


def unseen_steps(
    steps: Sequence[Step],
    installs: Sequence[Install],
    sizes: Mapping[int, int] | None,
    bundled: Bundled,
    devel_steps: Sequence[int],
) -> Iterator[str]:
    by_step: dict[int, list[Install]] = {}
    for install in installs:
        if not install.removes:
            by_step.setdefault(install.step, []).append(install)
    # Where no framework shows, any small file may be the program that the image exists for.
    least = _FRAMEWORK_BYTES if bundled.builds else _PROGRAM_BYTES
    for step in steps:
        size = _SYSTEM_BYTES - 1 if sizes is None else sizes.get(step.index, 0)
        own, explained = by_step.get(step.index, []), step.index in bundled.explained
        can_compile = bool(devel_steps) and devel_steps[0] <= step.index
        if step.index == 0 and not own and size < _SYSTEM_BYTES and (step.instruction != "RUN" or sizes):
            continue
        if step.instruction in ("COPY", "ADD"):
            how = "copies files" if size >= least and not explained else ""
        elif step.instruction == "RUN":
            from_source = size >= (_PROGRAM_BYTES if can_compile else least)
            how = _by_installs(own, from_source, size >= _FRAMEWORK_BYTES and not explained)
            how = how or _by_commands(step, size >= least, can_compile and size > 0)
        else:
            how = ""
        if how:
            yield f"step {step.index} {how}"


def _by_installs(installs: Sequence[Install], files_matter: bool, names_matter: bool) -> str:
    for install in installs:
        names = [package.name for package in install.packages]
        special = next(filter(_OWN_KERNELS.fullmatch, names), None)
        if special:
            return f"installs {special}, which has kernels of its own"
        if install.manager in ("pip", "conda"):
            if files_matter and install.from_file:
                return "installs packages from a file or a folder"
            if names_matter and not all(name.startswith(("nvidia-", "cuda", "cudnn")) for name in names):
                return "installs packages that may depend on a framework"
    return ""


def _by_commands(step: Step, large: bool, can_compile: bool) -> str:
    others = [words for words in map(_words, step.commands) if words and not _is_understood(words)]
    programs = {word.rpartition("/")[2] for words in others for word in words[:2]}
    compiles = any(words[0].endswith("nvcc") and not {"--version", "-V"} & set(words) for words in others)
    if compiles or (can_compile and programs & _BUILD_TOOLS):
        return "may compile CUDA code"
    if large and (others or not step.commands):
        return "runs a command that may install anything" if step.commands else "adds files and does not say how"
    return ""


def _words(command: Command) -> Command:
    start = next((place for place, word in enumerate(command) if not _PREFIX.fullmatch(word)), len(command))
    return command[start:]


def _is_understood(words: Command) -> bool:
    return bool(
        _HOUSEKEEPING.fullmatch(words[0].rpartition("/")[2])
        or _ABOUT_PYTHON.search(" ".join(words[:6]))
        or read_install(0, words, {})
    )
