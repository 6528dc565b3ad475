# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleActionFail
from ansible.plugins.action import ActionBase

from ..module_utils._common.errors import GpugateError
from ..module_utils._common.paths import PROGRAM_DIR
from ..plugin_utils.zipapp import build

ARGUMENT_SPEC = {"name": {"type": "str", "required": True, "choices": ["agent", "gate", "refresher"]}}


class ActionModule(ActionBase):  # type: ignore[misc,unused-ignore]
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        name = self.validate_argument_spec(ARGUMENT_SPEC)[1]["name"]
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, f"{name}.pyz")
            try:
                source.write_bytes(build(name))
            except GpugateError as error:
                raise AnsibleActionFail(str(error)) from None
            return self._copy(source, task_vars)

    def _copy(self, source: Path, task_vars: dict[str, Any] | None) -> dict[str, Any]:
        task = self._task.copy()
        task.args = {
            "src": str(source),
            "dest": f"{PROGRAM_DIR}/",
            "owner": "root",
            "group": "root",
            "mode": "0644",
            "directory_mode": "0755",
        }
        copy = self._shared_loader_obj.action_loader.get(
            "ansible.builtin.copy",
            task=task,
            connection=self._connection,
            play_context=self._play_context,
            loader=self._loader,
            templar=self._templar,
            shared_loader_obj=self._shared_loader_obj,
        )
        return dict(copy.run(task_vars=task_vars))
