"""`gpugate completion`: a shell's completion, made from the parser so that it has every verb and option."""

from __future__ import annotations

import argparse
import contextlib
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._base import paths
from .._base.errors import GpugateError
from .._declare.stored import read_host_config
from .terminal import show

HELP = "print the script for tab completion; new shells usually load it by themselves"


class _Argument(NamedTuple):
    # A positional argument has none.
    flags: Sequence[str]
    takes_value: bool
    words: Sequence[str]
    help: str


class _Verb(NamedTuple):
    name: str
    help: str
    arguments: list[_Argument]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", type=str.lower, choices=("bash", "zsh"), help="the shell to print it for")


def run(options: argparse.Namespace, _parser: argparse.ArgumentParser) -> None:
    repos: list[str] = []
    with contextlib.suppress(GpugateError, OSError):
        repos = sorted(read_host_config(paths.HOST_CONFIG).repos)
    show({"bash": _bash, "zsh": _zsh}[options.shell](*_describe(options.whole_parser, repos)))


def _describe(parser: argparse.ArgumentParser, repos: Sequence[str]) -> tuple[list[_Argument], list[_Verb]]:
    """argparse has no public way to list what a parser takes."""
    arguments, verbs = [], []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            helps = {each.dest: each.help or "" for each in action._choices_actions}
            verbs += [_Verb(name, helps[name], _describe(each, repos)[0]) for name, each in action.choices.items()]
        else:
            words = repos if action.dest == "repo" else list(action.choices or ())
            arguments.append(_Argument(action.option_strings, action.nargs != 0, words, action.help or ""))
    return arguments, verbs


def _bash(own: list[_Argument], verbs: list[_Verb]) -> str:
    cases = [case for verb in verbs for case in _bash_cases(verb.name, verb.arguments, [])]
    cases += _bash_cases("", own, [verb.name for verb in verbs])
    lines = "\n".join(f"        {case}" for case in cases)
    # Bash makes three words of --by=repo.
    return f"""_gpugate() {{
    local word=${{COMP_WORDS[COMP_CWORD]}} before=${{COMP_WORDS[COMP_CWORD - 1]}} verb= words=
    ((COMP_CWORD > 1)) && verb=${{COMP_WORDS[1]}}
    [[ $before == = ]] && before=${{COMP_WORDS[COMP_CWORD - 2]}}
    [[ $word == = ]] && word=
    case "$verb $before" in
{lines}
    esac
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}}
complete -F _gpugate gpugate
"""


def _bash_cases(verb: str, arguments: list[_Argument], more: list[str]) -> Iterator[str]:
    for each in (each for each in arguments if each.flags and each.takes_value):
        patterns = " | ".join(shlex.quote(f"{verb} {flag}") for flag in each.flags)
        yield f"{patterns}) words={shlex.quote(' '.join(each.words))} ;;"
    words = [*more, *(word for each in arguments for word in each.flags or each.words)]
    yield f"{shlex.quote(f'{verb} ')}*) words={shlex.quote(' '.join(words))} ;;"


def _zsh(own: list[_Argument], verbs: list[_Verb]) -> str:
    described = shlex.join(f"{verb.name}:{verb.help}" for verb in verbs)
    cases = "\n".join(f"        'rest {verb.name}') _arguments {_zsh_specs(verb.arguments)} ;;" for verb in verbs)
    return f"""_gpugate() {{
    local curcontext=$curcontext state state_descr line
    local -A opt_args
    local -a verbs=({described})
    _arguments -C {_zsh_specs(own)} ':command:->verb' '*::argument:->rest' && return
    case "$state $line[1]" in
        verb*) _describe command verbs ;;
{cases}
    esac
}}
compdef _gpugate gpugate
"""


def _zsh_specs(arguments: list[_Argument]) -> str:
    specs = []
    for each in arguments:
        value = f": :{'(' + ' '.join(each.words) + ')' if each.words else ' '}" if each.takes_value else ""
        meaning = re.sub(r"([][\\:])", r"\\\1", each.help)
        for flag in each.flags:
            joint = ("=" if flag.startswith("--") else "+") if each.takes_value else ""
            specs.append(f"({' '.join(each.flags)}){flag}{joint}[{meaning}]{value}")
        specs += [] if each.flags else [value]
    return shlex.join(specs)
