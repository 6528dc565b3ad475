"""Installing the `gpugate` command, and its completion for bash and zsh."""

from __future__ import annotations

import shlex

from .._base import paths
from .._base.changes import Changes
from .._base.files import COMMAND, COMPLETION, HEADER

# A shell reads its file at the first Tab. The file asks the command, so it is never behind the parser.
_BASH = f'{HEADER}eval "$({paths.COMMAND} completion bash)"\n'
# The `unfunction` keeps this file from calling itself where the command fails.
_ZSH = (
    f"#compdef gpugate\n{HEADER}unfunction _gpugate\n"
    f'eval "$({paths.COMMAND} completion zsh)"\n'
    '(($+functions[_gpugate])) && _gpugate "$@"\n'
)


def install_command(python: str, changes: Changes) -> None:
    script = f'#!/bin/sh\n{HEADER}exec {shlex.quote(python)} -I {paths.AGENT_PROGRAM} gpugate "$@"\n'
    changes.write(paths.COMMAND, script, 0o755)
    for file, text in ((paths.BASH_COMPLETION, _BASH), (paths.ZSH_COMPLETION, _ZSH)):
        if obstacle := COMPLETION.obstacle(file):
            changes.warnings.append(obstacle)
        else:
            with changes.warning_of("The gpugate command has no completion."):
                changes.write(file, text)


def remove_command(changes: Changes) -> None:
    """The folders stay, since they are the shells'."""
    for file in (paths.BASH_COMPLETION, paths.ZSH_COMPLETION):
        changes.remove_own(file, COMPLETION)
    changes.remove_own(paths.COMMAND, COMMAND)
