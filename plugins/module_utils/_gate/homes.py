"""Asking the engine what it takes to keep a member's home from the others. A repo with no homes asks nothing."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from .policy.calls import Call
from .policy.containers import Creation
from .policy.homes import confine_neighbours, require_entry
from .policy.routes import Step
from .policy.settings import Settings
from .relay.engine import Engine, Reply

_WAYS_IN = (Step.ENTER_CONTAINER, Step.START_EXEC, Step.START_CONTAINER, Step.COPY_FILES)


@dataclass(frozen=True)
class HomeGuard:
    engine: Engine
    settings: Settings
    uid: int

    def clear_entry(self, call: Call) -> Call | Reply:
        """Return the call, by the ID of what was judged, or the engine's own word that there is no such thing."""
        if call.route.step not in _WAYS_IN:
            return call
        name, is_exec = call.name, call.route.step is Step.START_EXEC
        if is_exec:
            reply, process = self.engine.look_up(self.settings.engine_socket, f"/exec/{name}/json")
            if process is None:
                return reply
            name = process["ContainerID"]
        reply, container = self._look_up(name)
        if container is None:
            return reply
        require_entry(container, self.uid, self._describe)
        return call if is_exec else call._replace(name=container["Id"])

    def clear_creation(self, creation: Creation) -> Creation:
        host_config = creation.document["HostConfig"]
        binds_home = any(bind.folder.owner is not None for bind in creation.binds)
        pinned = confine_neighbours(host_config, self.uid, binds_home, self._describe)
        return replace(creation, document={**creation.document, "HostConfig": {**host_config, **pinned}})

    def _look_up(self, name: str) -> tuple[Reply, Any]:
        return self.engine.look_up(self.settings.engine_socket, f"/containers/{name.lstrip('/')}/json")

    def _describe(self, name: str) -> Any:
        return self._look_up(name)[1]
