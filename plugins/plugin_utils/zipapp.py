"""Packing a part of module_utils into one file that a host's Python runs."""

from __future__ import annotations

import importlib.metadata
import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from ..module_utils._base.errors import GpugateError

_SOURCES = Path(__file__).resolve().parents[1] / "module_utils"
# Every run builds the programs, and parsing their sources would take half a second.
_RELATIVE_IMPORT = re.compile(r"^ *from (\.+)([\w.]*) import (\([^)]*\)|[\w, ]+)", re.MULTILINE)
_PACKAGE = "gpugate"
_ENTRY_POINTS = {"gate": "_gate.main", "agent": "_agent", "refresher": "_cards.refresh"}


def build(program: str) -> bytes:
    """The same sources give the same bytes, and only what the program imports counts: other edits restart nothing."""
    entry = _ENTRY_POINTS[program]
    files = {"__main__.py": f"import sys\nfrom {_PACKAGE}.{entry} import main\nsys.exit(main(sys.argv[1:]))\n".encode()}
    for source in _closure(_SOURCES.joinpath(*entry.split(".")).with_suffix(".py")):
        name = Path(_PACKAGE, source.relative_to(_SOURCES))
        files[str(name)] = source.read_bytes()
        files.update({str(package / "__init__.py"): b"" for package in list(name.parents)[:-1]})
    if program == "gate":
        files.update(_h11())
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for member, content in sorted(files.items()):
            archive.writestr(zipfile.ZipInfo(member), content)
    return buffer.getvalue()


def _closure(start: Path) -> set[Path]:
    found, waiting = set(), [start]
    while waiting:
        source = waiting.pop()
        if source not in found:
            found.add(source)
            waiting.extend(_relative_imports(source))
    return found


def _relative_imports(source: Path) -> Iterator[Path]:
    for dots, module, names in _RELATIVE_IMPORT.findall(source.read_text(encoding="utf-8")):
        target = source.parents[len(dots) - 1].joinpath(*module.split("."))
        if target.is_dir():
            yield from (target / f"{name.split()[0]}.py" for name in names.strip("()").split(",") if name.strip())
        else:
            yield target.with_suffix(".py")


def _h11() -> dict[str, bytes]:
    try:
        distribution = importlib.metadata.distribution("h11")
    except importlib.metadata.PackageNotFoundError:
        distribution = None
    # Before 0.16 it accepted malformed chunks. A later series may drop the oldest Python that hosts can have.
    if distribution is None or not distribution.version.startswith("0.16."):
        raise GpugateError(
            "The gate is built with h11 0.16, which the controller lacks. "
            "Install it beside ansible-core: pip install 'h11>=0.16,<0.17' (with pipx: pipx inject ansible-core)."
        )
    files = {f"h11/{file.name}": file.read_bytes() for file in Path(str(distribution.locate_file("h11"))).glob("*.py")}
    licence = distribution.read_text("licenses/LICENSE.txt") or distribution.read_text("LICENSE.txt")
    return {**files, **({"h11/LICENSE.txt": licence.encode()} if licence else {})}
