"""Running one command on many hosts at once, with the member's own login, and saying why a host gave no answer."""

from __future__ import annotations

import contextlib
import math
import os
import selectors
import shlex
import signal
import subprocess
import time
from collections.abc import Sequence

from ..._base.errors import GpugateError
from ..._base.text import excerpt
from ..._declare.fleet import split_address

_MOST_BYTES = 1 << 20
# The command line outranks the member's ~/.ssh/config, which still gives the account, the keys and any jump host.
_OPTIONS = (
    *("BatchMode=yes", "StrictHostKeyChecking=yes", "UpdateHostKeys=no", "LogLevel=ERROR"),
    *("ForwardAgent=no", "ForwardX11=no", "ClearAllForwardings=yes", "PermitLocalCommand=no"),
    # A connection that the member has open is used, and none is left behind.
    *("RemoteCommand=none", "RequestTTY=no", "ControlMaster=no"),
)
_SSH_FAILED, _NOT_FOUND = 255, 127
_POLL_SECONDS = 0.01


class Call:
    """It starts at once. `finish` waits for it."""

    def __init__(self, address: str, command: Sequence[str], seconds: float) -> None:
        host, port = split_address(address)
        destination = [*(["-p", str(port)] if port else []), host]
        self._by_hand, self._seconds = shlex.join(["ssh", *destination]), seconds
        options = [f"-o{option}" for option in (*_OPTIONS, f"ConnectTimeout={math.ceil(seconds)}")]
        try:
            # With no terminal and no dialog, the ssh of a jump host cannot ask to accept a key either.
            self.process = subprocess.Popen(
                ["ssh", *options, *destination, shlex.join(command)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**os.environ, "SSH_ASKPASS_REQUIRE": "never"},
                start_new_session=True,
            )
        except OSError as error:
            raise GpugateError(f"Cannot run ssh here: {error.strerror}. Tell the operator.") from None
        self.streams = {stream: bytearray() for stream in (self.process.stdout, self.process.stderr) if stream}
        self._code: int | None = None

    @property
    def is_flooding(self) -> bool:
        return sum(map(len, self.streams.values())) > _MOST_BYTES

    def end(self) -> None:
        self._code = self.process.poll()
        if self._code is None:
            # The group has its jump hosts' and proxies' processes too.
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        for stream in self.streams:
            stream.close()

    def output(self) -> str:
        """Return what the command printed, once the call has ended, or raise with the cause and the cure."""
        printed, complaint = (data.decode(errors="replace") for data in self.streams.values())
        if self.is_flooding:
            raise GpugateError(f"It sent far more than an answer. See what `{self._by_hand} true` prints.")
        if self._code is None:
            raise GpugateError(f"It gave no answer in {self._seconds:g} s. If it is only slow, raise --timeout.")
        if self._code:
            raise GpugateError(self._cause(self._code, complaint or printed))
        return printed

    def _cause(self, code: int, complaint: str) -> str:
        last = excerpt(complaint.strip().rpartition("\n")[2], 300).removeprefix("gpugate: ") or f"exit status {code}"
        if code == _SSH_FAILED:
            if "HAS CHANGED" in complaint or "REVOKED" in complaint:
                return "Its host key is not the one that you trust. Ask the operator why, before you log in there."
            if "Host key verification failed" in complaint:
                return f"Its host key is not known. Run `{self._by_hand}` once, and check the fingerprint."
            if "Permission denied (" in complaint:
                return f"It refused your login. Make `{self._by_hand}` work with no password, as by a key or an agent."
            return f"ssh failed: {last}"
        if code == _NOT_FOUND:
            return "It has no gpugate command. Ask the operator to run site.yml there."
        if "invalid choice" in last or "unrecognized arguments" in last:
            return "It runs an older release of gpugate. Ask the operator to run site.yml there."
        return f"The command failed there: {last}"


def finish(calls: Sequence[Call], deadline: float) -> None:
    """Read until each call's ssh has exited, or the time is up. A proxy may keep the pipes open for longer."""
    with selectors.DefaultSelector() as selector:
        for call in calls:
            for stream, data in call.streams.items():
                selector.register(stream, selectors.EVENT_READ, (call, data))
        while True:
            # Whatever came in time is read, although this host's own answer may have taken all of that.
            is_over = time.monotonic() > deadline or all(c.is_flooding or c.process.poll() is not None for c in calls)
            ready = selector.select(0 if is_over else _POLL_SECONDS)
            for key, _events in ready:
                call, data = key.data
                data += (chunk := os.read(key.fd, 1 << 16))
                if not chunk or call.is_flooding:
                    selector.unregister(key.fileobj)
            if is_over and not ready:
                return
