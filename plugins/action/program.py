# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any

from ansible.errors import AnsibleActionFail

from ..module_utils._base.errors import GpugateError
from ..module_utils._base.paths import PROGRAM_DIR
from ..plugin_utils.shipping import ShippingAction
from ..plugin_utils.zipapp import build

ARGUMENT_SPEC = {"name": {"type": "str", "required": True, "choices": ["agent", "gate", "refresher"]}}


class ActionModule(ShippingAction):
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        name = self.validate_argument_spec(ARGUMENT_SPEC)[1]["name"]
        try:
            program = build(name)
        except GpugateError as error:
            raise AnsibleActionFail(str(error)) from None
        return self.ship(PROGRAM_DIR / f"{name}.pyz", program, task_vars)
