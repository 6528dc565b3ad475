# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any

from ansible.errors import AnsibleActionFail

from ..module_utils._base.errors import GpugateError
from ..module_utils._base.paths import SHARED_DIRECTORIES
from ..module_utils._declare.folders import socket_folders
from ..plugin_utils.shipping import ShippingAction

ARGUMENT_SPEC = {"directories": {"type": "list", "elements": "str", "required": True}}

# The warden of every release reads only the lines that start with a slash.
_HEADER = ("# Written by gpugate.host. The next run undoes any edit.", "# format: 1")


class ActionModule(ShippingAction):
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        try:
            folders = socket_folders(self.validate_argument_spec(ARGUMENT_SPEC)[1]["directories"])
        except GpugateError as error:
            raise AnsibleActionFail(str(error)) from None
        return self.ship(SHARED_DIRECTORIES, "".join(f"{line}\n" for line in (*_HEADER, *folders)).encode(), task_vars)
