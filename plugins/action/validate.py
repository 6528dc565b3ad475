# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any

from ansible.plugins.action import ActionBase

from ..module_utils._base.times import utc_now
from ..module_utils._declare.repos import as_declared
from ..plugin_utils.as_typed import as_typed
from ..plugin_utils.validation import validate

ARGUMENT_SPEC = {
    "conflicts": {"type": "bool", "default": True},
    "playbook": {"type": "str", "choices": ["all", "site", "grants", "driver"], "default": "all"},
}


class ActionModule(ActionBase):  # type: ignore[misc,unused-ignore]
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        arguments = self.validate_argument_spec(ARGUMENT_SPEC)[1]
        # Each is read by its name, which says where it was typed.
        names, typed = {name: name for name in task_vars or {}}, as_typed(self._loader, task_vars or {})
        repos, findings = validate(names, lambda name: typed.variable(str(name), self._templar), utc_now(), **arguments)
        # Ansible shows a warning without its host, and only once.
        host = (task_vars or {})["inventory_hostname"]
        result = {"changed": False, "warnings": [f"{host}: {warning}" for warning in findings.warnings]}
        if findings.mistakes:
            return {**result, "failed": True, "msg": "\n".join(findings.mistakes)}
        return {**result, "repos": list(map(as_declared, repos))}
