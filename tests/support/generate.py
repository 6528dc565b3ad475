"""Rewrites the roles' argument specs and docs/variables.md from the table of variables. Run it after changing a row."""

import json
import re
import sys
import textwrap
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(PROJECT / "collections"))

from ansible_collections.gpugate.host.plugins.module_utils._declare import variables  # noqa: E402
from ansible_collections.gpugate.host.plugins.module_utils._declare.rows import rows_of  # noqa: E402

FILES = [*sorted(PROJECT.glob("roles/*/meta/argument_specs.yml")), PROJECT / "docs/variables.md"]
# Each names what goes below it: the parts of a playbook in a spec, and the table's classes in the manual.
_OPTIONS = re.compile(r"^(      # Generated from the table of variables, for: (.*)\n)(?:      .*\n)*", re.M)
_TABLE = re.compile(r"^(<!-- Generated from the table of variables: (keys of )?(.*) -->\n)(?:\n(?:\|.*\n)+)?", re.M)


def current_text(file):
    text = _OPTIONS.sub(lambda found: found[1] + _options(found[2].split()), file.read_text())
    return _TABLE.sub(lambda found: f"{found[1]}\n{_table(found[3].split(), bool(found[2]))}", text)


def _options(parts):
    parts = variables.PLAYBOOKS["site"] if parts == ["site"] else parts
    return "".join(textwrap.indent(_option(row), " " * 6) for row in variables.variables_of(*parts).values())


def _option(row):
    is_required = row.shown == "required"
    meaning = row.meaning.rstrip(".") + "." + (f" By default {row.shown}." if row.shown and not is_required else "")
    meaning = re.sub(r"`([^`]*)`", r"C(\1)", re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", meaning))
    default = str(row.typed_default) if row.kind.ansible_type == "str" else row.typed_default
    terms = {
        "type": row.kind.ansible_type,
        "elements": ("dict" if row.name in ("repos", "notify") else "str") if row.kind.ansible_type == "list" else None,
        "required": "true" if is_required else None,
        "default": None if row.typed_default in (None, []) else json.dumps(default),
        "version_added": None if row.since == "1.0.0" else row.since,
    }
    lines = ["description: >-", *(f"  {line}" for line in textwrap.wrap(meaning, 108, break_on_hyphens=False))]
    lines += [f"{key}: {value}" for key, value in terms.items() if value]
    return f"{row.variable}:\n" + "".join(f"  {line}\n" for line in lines)


def _table(sections, are_keys):
    rows = {name: row for section in sections for name, row in rows_of(getattr(variables, section)).items()}.values()
    if are_keys:
        return "| Key | Meaning |\n|---|---|\n" + "".join(f"| `{row.name}` | {row.meaning} |\n" for row in rows)
    lines = (f"| `{row.variable}` | {row.shown or _default(row.typed_default)} | {row.meaning} |\n" for row in rows)
    return "| Variable | Default | Meaning |\n|---|---|---|\n" + "".join(lines)


def _default(value):
    listed = [] if value is None else value if isinstance(value, list) else [value]
    return ", ".join(f"`{str(each).lower() if isinstance(each, bool) else each}`" for each in listed) or "none"


if __name__ == "__main__":
    for path in FILES:
        path.write_text(current_text(path))
