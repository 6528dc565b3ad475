# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any

from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

ARGUMENT_SPEC = {"text": {"type": "str", "required": True}}


class ActionModule(ActionBase):  # type: ignore[misc,unused-ignore]
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        text = self.validate_argument_spec(ARGUMENT_SPEC)[1]["text"]
        if not self._task.no_log:
            Display().display(text)
        return {"changed": False, "text": text}
