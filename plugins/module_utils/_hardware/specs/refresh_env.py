"""The settings file of NVIDIA's nvidia-cdi-refresh.service, in systemd's EnvironmentFile format."""

from __future__ import annotations

import re
from pathlib import Path

ENV_FILE = Path("/etc/nvidia-container-toolkit/nvidia-cdi-refresh.env")
OUTPUT_VARIABLE = "NVIDIA_CTK_CDI_OUTPUT_FILE_PATH"

_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?P<name>[A-Za-z_]\w*)[ \t]*=[ \t]*
    (?: "(?P<double>(?:\\.|[^"\\])*)" | '(?P<single>[^']*)' | (?P<bare>(?:\\.|[^\\\r\n])*) )""",
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)


def read_variables(text: str) -> dict[str, str]:
    """The last assignment of a name wins."""
    return {found["name"]: _value(found) for found in _ASSIGNMENT.finditer(text)}


def with_output(text: str, path: Path) -> str:
    """Return the file's text with the spec sent to `path`, and every other line as it was."""
    variables = read_variables(text)
    if variables.get(OUTPUT_VARIABLE) == str(path):
        return text
    line = f"{OUTPUT_VARIABLE}={path}"
    if OUTPUT_VARIABLE in variables:
        return _ASSIGNMENT.sub(lambda found: line if found["name"] == OUTPUT_VARIABLE else found[0], text)
    # The empty line ends a last line that is unfinished or continued.
    return f"{text}\n{line}\n" if text else f"{line}\n"


def _value(found: re.Match[str]) -> str:
    if found["single"] is not None:
        return found["single"]
    escaped = found["bare"].rstrip() if found["double"] is None else found["double"]
    return re.sub(r"\\\n|\\(.)", lambda escape: escape[1] or "", escaped)
