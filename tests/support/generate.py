"""Rewrites the roles' argument specs and the manual's reference from the code's tables. Run it after changing one."""

import json
import re
import sys
import textwrap
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(PROJECT / "collections"), str(PROJECT / "tests")]

from ansible_collections.gpugate.host.plugins.module_utils._declare import variables  # noqa: E402
from support import reference  # noqa: E402

FILES = [*sorted(PROJECT.glob("roles/*/meta/argument_specs.yml")), *reference.PAGES]
# It names the parts of a playbook whose variables go below it.
_OPTIONS = re.compile(r"^(      # Generated from the table of variables, for: (.*)\n)(?:      .*\n)*", re.M)


def current_text(file):
    text = _OPTIONS.sub(lambda found: found[1] + _options(found[2].split()), file.read_text())
    return reference.with_current_tables(text)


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


if __name__ == "__main__":
    for path in FILES:
        path.write_text(current_text(path))
