"""The tables of the manual's reference, made from the code's own. generate.py writes them into docs/reference/."""

import argparse
import re
from pathlib import Path

from ansible_collections.gpugate.host.plugins.module_utils._access import access, audit, grants
from ansible_collections.gpugate.host.plugins.module_utils._base import paths, wishes
from ansible_collections.gpugate.host.plugins.module_utils._cards import gpu
from ansible_collections.gpugate.host.plugins.module_utils._declare import receivers, variables
from ansible_collections.gpugate.host.plugins.module_utils._declare.rows import rows_of
from ansible_collections.gpugate.host.plugins.module_utils._report import command, metrics, why

_FOLDER = Path(__file__).resolve().parents[2] / "docs/reference"
PAGES = [_FOLDER / f"{name}.md" for name in ("variables", "labels", "commands", "states", "events", "metrics", "files")]
# The first mark names one of PARTS, and then its arguments.
_MARKED = re.compile(r"^(<!-- Generated from the table of ([a-z ]+)(?:: (.*))? -->\n)[\s\S]*?^(<!-- End -->)", re.M)


def with_current_tables(text):
    return _MARKED.sub(lambda found: f"{found[1]}\n{PARTS[found[2]](*(found[3] or '').split())}\n{found[4]}", text)


def _table(headings, rows):
    lines = [headings, *((f"`{term}`", *rest) for term, *rest in rows)]
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |\n" for line in lines]
    return "".join([lines[0], "|---" * len(headings) + "|\n", *lines[1:]])


def _sentence(text):
    return text[0].upper() + text[1:].rstrip(".") + "."


def _rows(sections):
    return {name: row for section in sections for name, row in rows_of(getattr(variables, section)).items()}.values()


def _default(row):
    value = row.typed_default
    listed = [] if value is None else value if isinstance(value, list) else [value]
    typed = ", ".join(f"`{str(each).lower() if isinstance(each, bool) else each}`" for each in listed)
    return row.shown or typed or "none"


def _variables(*sections):
    rows = ((row.variable, _default(row), _sentence(row.meaning)) for row in _rows(sections))
    return _table(("Variable", "Default", "Meaning"), rows)


def _keys(*sections):
    return _table(("Key", "Meaning"), ((row.name, _sentence(row.meaning)) for row in _rows(sections)))


def _labels():
    return _table(("Label", "Meaning"), ((f"{name}={it.example}", it.meaning) for name, it in wishes.LABELS.items()))


def _commands():
    return "\n".join(_command(name, verb) for name, verb in command._VERBS.items())


def _command(name, verb):
    parser = argparse.ArgumentParser(prog=f"gpugate {name}", add_help=False)
    verb.add_arguments(parser)
    # argparse's own usage line differs between versions of Python.
    rows = [(_spelling(action), _from_help(action.help % {})) for action in parser._actions]
    text = " ".join(map(_from_help, filter(None, (verb.HELP, parser.epilog))))
    return f"## {parser.prog}\n\n{text}\n\n{_table(('Argument', 'Meaning'), rows)}"


def _spelling(action):
    value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
    if not action.option_strings:
        return f"[{value}]" if action.nargs in ("?", "*") else value
    return ", ".join(action.option_strings) + ("" if action.nargs == 0 else f" {value}")


def _from_help(text):
    """A terminal has no backticks around commands and options, and Markdown needs them."""
    code = r'`[^`]*`|((?:eval|docker -H) ".*|docker -H|--[a-z-]+|DOCKER_HOST|^json\b)'
    return _sentence(re.sub(code, lambda found: f"`{found[1]}`" if found[1] else found[0], text))


def _audit_events():
    entering = ((meaning.event, f"A grant becomes `{state}`.") for state, meaning in grants.STATES.items())
    return _table(("Event", "When"), [*audit.EVENTS.items(), *entering])


def _metrics():
    families = sorted(metrics.FAMILIES.items())
    rows = ((f"gpugate_{name}", ", ".join(f"`{key}`" for key in it.labels.split()), it.help) for name, it in families)
    return _table(("Metric", "Labels", "Value"), rows)


PARTS = {
    "variables": _variables,
    "keys": _keys,
    "labels": _labels,
    "commands": _commands,
    "card states": lambda: _table(("State", "Meaning"), gpu.CARD_STATES.items()),
    "outages": lambda: _table(("Word", "Meaning"), access.OUTAGES.items()),
    "grant states": lambda: _table(("State", "Meaning"), ((name, it.text) for name, it in grants.STATES.items())),
    "causes": lambda: _table(("Cause", "Meaning"), why.CAUSES.items()),
    "default events": lambda: _table(("Event", "When"), receivers.DEFAULT_EVENTS.items()),
    "job events": lambda: _table(("Event", "When"), receivers.JOB_EVENTS.items()),
    "audit events": _audit_events,
    "metrics": _metrics,
    "files": lambda: _table(("Path", "Content"), sorted(paths.FILES.items())),
}
