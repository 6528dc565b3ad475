"""A host with real grant files, whose kernel, systemd, engines and clock are a few attributes."""

import contextlib
import json
import os
from dataclasses import dataclass, field
from datetime import timedelta
from unittest import mock

from ansible_collections.gpugate.host.plugins.module_utils._access import audit
from ansible_collections.gpugate.host.plugins.module_utils._access.admission import read_admission
from ansible_collections.gpugate.host.plugins.module_utils._access.change import Request, change_grants
from ansible_collections.gpugate.host.plugins.module_utils._access.enforce import AccessKeeper
from ansible_collections.gpugate.host.plugins.module_utils._access.holders import Holder
from ansible_collections.gpugate.host.plugins.module_utils._access.host import CLOSED, Host, open_numbers
from ansible_collections.gpugate.host.plugins.module_utils._access.stops import stop_container
from ansible_collections.gpugate.host.plugins.module_utils._base import codec, paths
from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._cards.catalog import CardMap
from ansible_collections.gpugate.host.plugins.module_utils._cards.live import LiveDevices
from support.cards import NOW, catalog, nvidia_names

CARDS = ("GPU-a", "GPU-b", "GPU-c")
REPOS = ("a", "b", "c")
_MINORS = {card: minor for minor, card in enumerate(CARDS)}
_BEHIND = {node: card for card in CARDS for node in nvidia_names(CARDS, _MINORS)[f"nvidia.com/gpu={card}"]}
_NUMBERS = {node: f"/dev/char/{n}:0" for n, node in enumerate([*_BEHIND, "/dev/nvidiactl", "/dev/nvidia-uvm"])}
_FILES = {"ledger.json": "ledger", "claims.json": "book", "stops.json": "stops", "audit.log": "audit log"}


class Killed(BaseException):
    """The process dies here, and none of its handlers runs."""


def numbers_of(nodes):
    return frozenset(_NUMBERS[node] for node in nodes)


def true_cards(numbers):
    return {card for node, card in _BEHIND.items() if _NUMBERS[node] in numbers}


@dataclass(eq=False)
class Job:
    """It `obeys` its stop signal, `ignores` it, or is `stuck` in the driver and outlives SIGKILL."""

    host: "FakeHost"
    repo: str
    start: int
    names: tuple
    numbers: frozenset
    temper: str = "obeys"
    # Its engine `answers`, `hangs`, `refuses` the stop, or `stalls` once it has taken the request.
    engine: str = "answers"
    is_running: bool = True
    signals: list = field(default_factory=list)

    @property
    def name(self):
        return f"job{self.start}"

    @property
    def cards(self):
        return true_cards(self.numbers)

    @property
    def reach(self):
        return self.numbers & open_numbers(self.host.fence[self.repo])

    def engine_answers(self):
        return self.engine != "hangs"

    def ask_engine_to_stop(self, grace_seconds, timeout):
        if self.engine == "stalls":
            self.ends_within(timeout)
            raise TimeoutError
        if self.engine == "answers":
            self.send_stop_signal()
            if not self.ends_within(grace_seconds):
                self.kill()
        return self.engine == "answers"

    def send_stop_signal(self):
        self._signal("TERM")

    def kill(self):
        self._signal("KILL")

    def cancel_restart(self):
        self.host.step("cancel a restart")

    def ends_within(self, seconds):
        if seconds and self.is_running:
            self.host.wait()
            if self.temper == "obeys" and self.signals:
                self.is_running = False
            elif self.is_running:
                self.host.seconds += seconds
        return not self.is_running

    def _signal(self, name):
        self.host.step(f"signal {self.name}")
        if self.is_running:
            self.host.before_signal(self, name)
            self.signals.append(name)
            self.is_running = name == "TERM" or self.temper == "stuck"


class Running:
    """What the product sees of a job."""

    def __init__(self, job):
        self._job = job

    def is_running(self):
        return self._job.is_running

    def __getattr__(self, name):
        return getattr(self._job, name)


@dataclass
class FakeSpecs:
    host: "FakeHost"
    names: frozenset = frozenset()
    # The nodes behind each container's own name, by its token.
    own: dict = field(default_factory=dict)

    def closed(self):
        return self.names

    def close(self, names):
        self.host.step("close names")
        self.names = frozenset(names)

    def published(self):
        return set(self.own)

    def withdraw(self, token):
        self.host.step("withdraw a name")
        del self.own[token]


class FakeHost(Host):
    """Use it as a context manager. `fault(step)` may raise before any effect, and `watch()` runs between effects."""

    def __init__(self, folder):
        self._patches = contextlib.ExitStack()
        self._patch(paths, "LEDGER", folder / "ledger.json")
        self._patch(paths, "RUN_DIR", folder / "run")
        self._patch(os, "fsync", lambda _descriptor: None)
        self._patch(codec, "write_atomically", self._stepping(codec.write_atomically))
        self._patch(audit, "append_missing", self._stepping(audit.append_missing))
        super().__init__("operator")
        self.clock, self.seconds, self.revision = NOW, 0.0, "first"
        self.spec = nvidia_names(CARDS, _MINORS)
        self.fence = dict.fromkeys(REPOS, CLOSED)
        self.own_specs, self.boots = {repo: FakeSpecs(self) for repo in REPOS}, 0
        self.jobs, self.stop_tasks, self._is_stopping = [], [], False
        self.fault, self.full = lambda _step: None, ()
        self.watch = self.during_wait = lambda: None
        self.before_signal = lambda _job, _name: None

    def __enter__(self):
        return self

    def __exit__(self, *_error):
        self._patches.close()

    def _patch(self, owner, name, value):
        self._patches.enter_context(mock.patch.object(owner, name, value))

    def _stepping(self, write):
        def stepping(path, *arguments):
            self.step(f"write the {_FILES.get(path.name, path.name)}")
            write(path, *arguments)

        return stepping

    def step(self, name):
        self.watch()
        self.fault(name)
        if name.removeprefix("write the ") in self.full:
            raise GpugateError("No space left on device.")

    def wait(self):
        # This fails if the waiter holds the lock.
        with self.ledger.lock(timeout=0):
            self.step("wait")
        self.during_wait()

    # What the product asks of a host

    def now(self):
        return self.clock

    def uptime(self):
        return self.seconds

    def repos_revision(self):
        return self.revision

    def is_set_up(self, repo):
        return repo in REPOS

    def boot(self):
        return str(self.boots)

    def specs(self, repo):
        return self.own_specs[repo]

    def remember_engine(self):
        """There is no engine to ask."""

    def live_devices(self):
        self.step("read the devices")
        specs = catalog(self.spec)
        return LiveDevices(specs, CardMap(specs, _BEHIND, _NUMBERS), _NUMBERS)

    def holders(self, live):
        self.step("list the containers")
        return [
            Holder(job.repo, job.name, job.name, job.names, live.cards_behind(job.numbers), job.numbers, job.start)
            for job in self.running()
        ]

    def container(self, holder):
        return Running(self.jobs[holder.start])

    def stop(self, stops):
        """One after the other, so that a seed decides all, but by the clock at once."""
        start = finish = self.seconds
        ended = []
        for stop in stops:
            # A warden that interrupts a run cannot wait for that run.
            if not (stop.pending_seconds and self._is_stopping):
                self.seconds = start
                with mock.patch.object(self, "_is_stopping", True):
                    ended += [stop.holder] if stop_container(self.container(stop.holder), stop) else []
                finish = max(finish, self.seconds)
        self.seconds = finish
        return ended

    def fences(self):
        self.step("read the fences")
        return dict(self.fence)

    def set_fence(self, repo, rules):
        self.step(f"set the fence of {repo}")
        self.fence[repo] = rules

    # What people do on it

    def run(self, *grants, check_mode=False, **terms):
        """Return what `cdi_grant` would, with its warnings and its failure."""
        changes = Changes(check_mode)
        returned = change_grants(Request(grants, **terms), self, changes)
        self.watch()
        return {**changes.to_result(), **returned, "warnings": changes.warnings, "failure": changes.failure}

    def let_warden_act(self, keeper=None):
        """Take a turn of the duty, and see its stops through. Return what it would log."""
        keeper, changes = keeper or AccessKeeper(self, self.stop_tasks.append), Changes(check_mode=False)
        with changes.warning_of(""):
            self.again = keeper.take_turn(changes)
        has_stopped = bool(self.stop_tasks)
        while self.stop_tasks:
            with contextlib.suppress(GpugateError):
                self.stop_tasks.pop(0)()
        if has_stopped:
            with changes.warning_of(""):
                keeper.take_turn(changes)
            self.stop_tasks.clear()
        self.watch()
        return changes.warnings

    def start(self, repo, name, **traits):
        """Start a job as the gate would allow, or return None."""
        return None if self.admission(repo).refusal(name) else self.start_past_the_gate(repo, name, **traits)

    def start_past_the_gate(self, repo, name, **traits):
        """As a restart policy does. The engine only has to resolve the name."""
        if name not in self.spec or name in self.own_specs[repo].names:
            return None
        numbers = numbers_of((*self.spec[name], "/dev/nvidiactl", "/dev/nvidia-uvm"))
        self.jobs.append(Job(self, repo, len(self.jobs), (name,), numbers, **traits))
        return self.jobs[-1]

    def renumber(self, *cards):
        self.spec = nvidia_names(cards, _MINORS)

    def pass_time(self, **span):
        self.clock += timedelta(**span)
        self.seconds += max(0, timedelta(**span).total_seconds())

    # What can be seen on it

    def admission(self, repo):
        return read_admission(self.ledger.path, repo, self.clock)

    def running(self):
        return [job for job in self.jobs if job.is_running]

    def open_cards(self, repo):
        return true_cards(open_numbers(self.fence[repo]))

    def cards_named(self, name):
        return {_BEHIND[node] for node in self.spec.get(name, ())}

    def stored(self):
        return {(str(grant.owner), grant.describe()) for grant in self.ledger.read().grants}

    def logged(self, event):
        lines = self.ledger.log.read_text().splitlines() if self.ledger.log.exists() else []
        return [entry for entry in map(json.loads, lines) if event in (None, entry["event"])]

    def stops_on_record(self):
        waiting = (note.entry for note in self.stop_record._read().values() if note.entry)
        return [*self.logged("stop"), *waiting]

    def fail(self, step, error=None):
        def fault(name):
            if name == step:
                raise error or GpugateError(f"Cannot {step}.")

        self.fault = fault
