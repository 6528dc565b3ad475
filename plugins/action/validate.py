# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any

from ansible.plugins.action import ActionBase

from ..module_utils._common.errors import GpugateError
from ..module_utils._common.times import utc_now
from ..module_utils._declaration.variables import PREFIX, check_names_apart, check_variables

ARGUMENT_SPEC = {"conflicts": {"type": "bool", "default": True}}


class ActionModule(ActionBase):  # type: ignore[misc,unused-ignore]
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        conflicts = self.validate_argument_spec(ARGUMENT_SPEC)[1]["conflicts"]
        variables = {
            name: self._templar.template(value)
            for name, value in (task_vars or {}).items()
            if name.lower().startswith(PREFIX)
        }
        try:
            repos = check_variables(variables)
            if conflicts:
                check_names_apart(repos, utc_now())
        except GpugateError as error:
            return {"changed": False, "failed": True, "msg": str(error)}
        return {"changed": False, "repos": [repo.to_record() for repo in repos]}
