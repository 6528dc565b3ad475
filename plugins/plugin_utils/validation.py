"""All of a host's variables, checked for the playbook that is about to run."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import datetime

from ansible.errors import AnsibleError

from ..module_utils._declare.findings import Findings
from ..module_utils._declare.hardware import DRIVER_READERS, gather_driver_request
from ..module_utils._declare.repos import Repo
from ..module_utils._declare.variables import (
    SOCKET_FOLDERS,
    check_names_apart,
    check_site_variables,
    check_variables,
    proper_names,
)
from .report_variables import check_report_variables


def validate(
    typed: Mapping[str, object],
    render: Callable[[object], object],
    now: datetime,
    conflicts: bool = True,
    playbook: str = "all",
) -> tuple[tuple[Repo, ...], Findings]:
    """`render` fills in a value's templates. The repos are whole only where there is no mistake."""
    findings = Findings()
    # Mistakes in variables that this playbook does not read.
    aside = Findings()
    of_site = aside if playbook in ("grants", "driver") else findings
    variables = {}
    for name, typed_name in proper_names(typed, findings).items():
        try:
            variables[name] = render(typed[typed_name])
        except AnsibleError as error:
            (of_site if name == SOCKET_FOLDERS else findings).refuse(typed_name, f"its template fails: {error}")
    repos = check_variables(variables, now, findings)
    check_site_variables(variables, of_site)
    check_report_variables(variables, findings if playbook == "all" else aside)
    of_driver = {name: variables.get(f"driver_{name}") for name in DRIVER_READERS}
    gather_driver_request(of_driver, findings if playbook in ("all", "driver") else aside)
    if conflicts or findings.mistakes:
        check_names_apart(repos, now, findings)
    findings.warnings += aside.mistakes + aside.warnings
    return repos, findings
