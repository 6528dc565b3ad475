# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any

from ansible.plugins.action import normal

from ..plugin_utils.as_typed import AsTyped


class ActionModule(normal.ActionModule):  # type: ignore[misc,unused-ignore]
    """Gives the module its numbers as they were typed."""

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Any:
        self._task.args = AsTyped(self._loader).restore(self._task.args)
        return super().run(tmp, task_vars)  # type: ignore[no-untyped-call,unused-ignore]
