"""What the warden does to a container for its claim. An engine can take any time over it, so no lock is held."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from ...._cdi.specs import Device
from ...._common.errors import GpugateError
from ...._grants.pool.claims import ENDED, Claim
from ...._grants.pool.life import Report, Result
from ...._system.docker.api import EngineRefusalError
from ...revival import blames_the_card
from .engines import Engines

_LONGEST_ERROR = 500
_PORT_TAKEN = "port is already allocated"


@dataclass(frozen=True)
class Errand:
    claim: Claim
    devices: Sequence[Device] = ()
    # Why the start is called off, and why it is only put off.
    obstacle: str | None = None
    hindrance: str | None = None

    def run(self, engines: Engines) -> Report:
        try:
            return self._remove(engines) if self.claim.state == ENDED else self._start(engines)
        except (GpugateError, OSError) as error:
            return self._report(Result.UNANSWERED, error)

    def _remove(self, engines: Engines) -> Report:
        engines.remove(self.claim)
        return self._report(Result.CANCELLED, "")

    def _start(self, engines: Engines) -> Report:
        try:
            # A warden that was killed may have asked already.
            if self._has_started(engines):
                return self._report(Result.STARTED, "")
        except GpugateError as error:
            if self.obstacle or engines.is_published(self.claim):
                raise
            # No start can be under way, so one repo's broken daemon keeps no card from the others.
            return self._report(Result.PUT_OFF, error)
        if self.obstacle:
            return self._report(Result.CANCELLED, self.obstacle)
        if self.hindrance:
            return self._report(Result.PUT_OFF, self.hindrance)
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(engines.ports_for(self.claim))
                engines.publish(self.claim, self.devices)
            except (GpugateError, OSError) as error:
                return self._report(Result.PUT_OFF, error)
            try:
                engines.start(self.claim)
            except EngineRefusalError as error:
                may_pass = blames_the_card(error.words) or _PORT_TAKEN in error.words
                return self._report(Result.PUT_OFF if may_pass else Result.FAILED, error.words)
        # An engine that has yet to notice the end of the last run does nothing, and calls that a success.
        return self._report(Result.STARTED if self._has_started(engines) else Result.UNANSWERED, "")

    def _has_started(self, engines: Engines) -> bool:
        return engines.last_start(self.claim) != self.claim.last_start

    def _report(self, result: Result, error: object) -> Report:
        return Report(self.claim.id, result, " ".join(str(error).split()).rstrip(".")[:_LONGEST_ERROR])
