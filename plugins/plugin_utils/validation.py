"""All of a host's variables, checked by their table for the playbook that is about to run."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from datetime import datetime
from typing import Any

from ansible.errors import AnsibleError

from ..module_utils._declare.findings import VARIABLE_WISHES, Findings, meant
from ..module_utils._declare.repos import check_names_apart, check_pool, gather_pool, gather_repos, warn_of_ended_loans
from ..module_utils._declare.rows import PREFIX, Row
from ..module_utils._declare.settings import check_kinds, checked_settings
from ..module_utils._declare.values import NO_VALUE
from ..module_utils._declare.variables import PLAYBOOKS, VARIABLES, Repo, variables_of
from .as_typed import DoubtfulValueError
from .report_variables import check_report_variables

# It gives the findings that take the mistakes of the variable with this name.
_Sorter = Callable[[str], Findings]


def validate(
    typed: Mapping[str, object],
    render: Callable[[object], object],
    now: datetime,
    conflicts: bool = True,
    playbook: str = "all",
) -> tuple[tuple[Repo, ...], Findings]:
    """`render` fills in a value's templates. The repos are whole only where there is no mistake."""
    findings, aside = Findings(), Findings()
    needed = VARIABLES if playbook == "all" else variables_of(*PLAYBOOKS[playbook])

    def of(name: str) -> Findings:
        # Whatever cannot be placed may have been meant for site.yml, which reads nearly all.
        return findings if name in needed or (not name and playbook in ("all", "site")) else aside

    given = {}
    for name, typed_name in _proper_names(typed, of).items():
        try:
            given[name] = render(typed[typed_name])
        except AnsibleError as error:
            of(name).refuse(typed_name, f"its template fails: {error}")
        except DoubtfulValueError as error:
            of(name).refuse(typed_name, str(error))
    read = {name: _gather(row, given, of(name)) for name, row in VARIABLES.items()}

    repos = gather_repos(given.get("repos", []), of("repos"))
    check_pool(gather_pool(read["pool"], of("pool")), repos, now, of("pool"))
    warn_of_ended_loans(repos, now, of("repos"))
    checked_settings(read, repos, of("data_root"))
    check_kinds(read, of("amd_kind"))
    check_report_variables(read, of("images"))
    if conflicts or findings.mistakes:
        check_names_apart(repos.values(), now, of("repos"))
    findings.warnings += aside.mistakes + aside.warnings
    return tuple(repos.values()), findings


def _proper_names(typed_names: Collection[str], of: _Sorter) -> dict[str, str]:
    """Map the name of each of our variables, without its prefix, to the name under which it was typed."""
    names = {name: row.variable for name, row in VARIABLES.items() if row.variable in typed_names}
    for typed in (name for name in typed_names if name.lower().startswith(PREFIX) and name not in names.values()):
        word = typed[len(PREFIX) :].lower()
        if word in VARIABLE_WISHES:
            of("repos").refuse(typed, f"there is no such variable. {VARIABLE_WISHES[word]}")
        elif proper := meant(word, VARIABLES):
            of(proper).refuse(typed, f"there is no such variable. Did you mean {VARIABLES[proper].variable}?")
            names.setdefault(proper, typed)
        else:
            of("").refuse(typed, "there is no such variable. docs/reference/variables.md lists them all.")
    if "repos" not in names:
        of("repos").refuse(
            "gpugate_repos",
            "is not set for this host. It has no default, so that a slip cannot revoke everything. "
            "Check its spelling and the name of the host_vars file. For no repos at all, write [].",
        )
    return names


def _gather(row: Row, given: Mapping[str, object], findings: Findings) -> Any:
    """No value means the default, except where a default could hide a slip or a role's argument spec would fail."""
    value, kind = given.get(row.name, ()), row.kind
    needs_value = kind.choices or (kind.ansible_type != "str" and row.typed_default not in (None, []))
    if (needs_value and value is None) or (
        value == "" and (needs_value or row.is_secret or kind.ansible_type in ("bool", "int", "dict"))
    ):
        findings.refuse(row.variable, NO_VALUE)
        return None
    return row.gather(given.get(row.name), findings)
