# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any

from ansible.plugins.action import normal

from ..plugin_utils.as_typed import DoubtfulValueError, as_typed


class ActionModule(normal.ActionModule):  # type: ignore[misc,unused-ignore]
    """Gives the module its numbers as they were typed."""

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Any:
        try:
            self._task.args = as_typed(self._loader, task_vars or {}).restore(self._task.args)
        except DoubtfulValueError as error:
            return {"failed": True, "msg": str(error)}
        return super().run(tmp, task_vars)  # type: ignore[no-untyped-call,unused-ignore]
