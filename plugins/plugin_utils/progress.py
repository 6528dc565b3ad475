"""Showing a module's progress while it runs, which Ansible has no channel for."""

from __future__ import annotations

import tempfile
import threading
from typing import IO, Any

from ansible.plugins.action.normal import ActionModule as Normal
from ansible.utils.display import Display


class WithProgress(Normal):  # type: ignore[misc,unused-ignore]
    """Runs the module as usual. On the controller it lends it a `progress_file`, and shows what arrives there."""

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        task = self._task
        local = self._connection.transport == "local"
        if (
            not local
            or task.async_val
            or task.no_log
            or not task.args.get("read_layers")
            or "progress_file" in task.args
        ):
            return dict(super().run(tmp, task_vars))
        finished = threading.Event()
        with tempfile.NamedTemporaryFile("r", encoding="utf-8", prefix="gpugate-progress-") as file:
            task.args["progress_file"] = file.name
            follower = threading.Thread(target=_follow, args=(file, finished))
            follower.start()
            try:
                return dict(super().run(tmp, task_vars))
            finally:
                del task.args["progress_file"]
                finished.set()
                follower.join()


def _follow(file: IO[str], finished: threading.Event) -> None:
    last = False
    while not last:
        last = finished.wait(1)
        for line in file.readlines():
            Display().display(line.rstrip(), stderr=True)
