"""Rewrites the roles' specs and defaults and the manual's reference from the code's tables. Run it after an edit."""

import json
import re
import sys
import textwrap
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(PROJECT / "collections"), str(PROJECT / "tests")]

from ansible_collections.gpugate.host.plugins.module_utils._declare import variables  # noqa: E402
from ansible_collections.gpugate.host.plugins.module_utils._declare.rows import rows_of  # noqa: E402
from support import reference  # noqa: E402

FILES = [
    *sorted(PROJECT.glob("roles/*/meta/argument_specs.yml")),
    PROJECT / "roles/host/defaults/main.yml",
    *reference.PAGES,
]
# It names the parts of a playbook whose variables go below it.
_OPTIONS = re.compile(r"^(      # Generated from the table of variables, for: (.*)\n)(?:      .*\n)*", re.M)
_DEFAULTS = re.compile(r"^(# Generated from the table of variables, as the defaults of: (\w+)\n).*", re.M | re.S)
_ELEMENTS = {"repos": "dict", "notify": "dict", "grants": "raw"}
_KEYS = {"gpugate_repos": variables.Repo, "gpugate_pool": variables.PoolSettings}
_GROUPS = {"limits": "The most that the repo's containers may use together.", "pool": "The repo's share of the pool."}


def current_text(file):
    text = _OPTIONS.sub(lambda found: found[1] + _options(found[2].split()), file.read_text())
    text = _DEFAULTS.sub(lambda found: found[1] + _defaults(found[2]), text)
    return reference.with_current_tables(text)


def _options(parts):
    """Ansible enforces every spec but that of the role `host`, so only that one can say which spellings are proper."""
    is_enforced = parts != ["site"]
    rows = variables.variables_of(*(parts if is_enforced else variables.PLAYBOOKS["site"])).values()
    return textwrap.indent("".join(_option(row.variable, row, is_enforced) for row in rows), " " * 6)


def _option(name, row, is_enforced, width=108):
    meaning = re.sub(r"`([^`]*)`", r"C(\1)", _meaning(row))
    keys = "" if is_enforced or name not in _KEYS else _keys(rows_of(_KEYS[name]), width - 4)
    terms = {
        "type": row.kind.ansible_type,
        "elements": _ELEMENTS.get(row.name, "str") if row.kind.ansible_type == "list" else None,
        "required": "true" if row.shown == "required" or name == "name" else None,
        "choices": json.dumps(row.kind.choices) if row.kind.choices and not is_enforced else None,
        "default": None if row.typed_default in (None, []) else _typed_default(row),
        "version_added": None if row.since == "1.0.0" else row.since,
    }
    lines = ["description: >-", *(f"  {line}" for line in textwrap.wrap(meaning, width, break_on_hyphens=False))]
    lines += [f"{key}: {value}" for key, value in terms.items() if value]
    return f"{name}:\n" + "".join(f"  {line}\n" for line in lines) + keys


def _keys(rows, width):
    """A dot in a row's name puts it inside another key."""
    inner = {}
    for name, row in rows.items():
        inner.setdefault(name.partition(".")[0], {})[name.partition(".")[2]] = row
    options = (
        _option(name, keys[""], False, width)
        if "" in keys
        else f"{name}:\n  description: {_GROUPS[name]}\n  type: dict\n{_keys(keys, width - 4)}"
        for name, keys in inner.items()
    )
    return "  options:\n" + textwrap.indent("".join(options), " " * 4)


def _defaults(playbook):
    entries = []
    for row in variables.variables_of(*variables.PLAYBOOKS[playbook]).values():
        comment = textwrap.fill(_meaning(row), 120, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False)
        line = f"# {row.variable}:" if row.typed_default is None else f"{row.variable}: {_typed_default(row)}"
        entries.append(f"\n{comment}\n{line}\n")
    return "".join(entries)


def _meaning(row):
    default = f" By default {row.shown}." if row.shown not in ("", "required") else ""
    return re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", row.meaning.rstrip(".") + "." + default)


def _typed_default(row):
    return json.dumps(str(row.typed_default) if row.kind.ansible_type == "str" else row.typed_default)


if __name__ == "__main__":
    for path in FILES:
        path.write_text(current_text(path))
