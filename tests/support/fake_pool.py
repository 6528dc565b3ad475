"""A fake host with a pool: engines that resolve names at each start, a sampler, and a warden that can be killed."""

import contextlib
from dataclasses import dataclass, field
from unittest import mock

from ansible_collections.gpugate.host.plugins.module_utils._access import outages
from ansible_collections.gpugate.host.plugins.module_utils._access.grants import POOL, Grant
from ansible_collections.gpugate.host.plugins.module_utils._access.holders import Holder
from ansible_collections.gpugate.host.plugins.module_utils._access.pool import claims, terms
from ansible_collections.gpugate.host.plugins.module_utils._access.pool.engines import Engines
from ansible_collections.gpugate.host.plugins.module_utils._access.pool.keeper import Cards, PoolDuty, judge_cards
from ansible_collections.gpugate.host.plugins.module_utils._base.cdi_names import Wish
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._base.times import read_duration
from ansible_collections.gpugate.host.plugins.module_utils._cards.sample import CardSample, Load, Process, Sample
from ansible_collections.gpugate.host.plugins.module_utils._system.engine.api import EngineRefusalError
from ansible_collections.gpugate.host.plugins.module_utils._system.engine.files import StoredContainer
from support.fake_host import CARDS, CLOSED, REPOS, FakeHost, Job, numbers_of

KIND = "nvidia.com/gpu"
UNRESOLVABLE = "CDI device injection failed: unresolvable CDI devices"


@dataclass(eq=False)
class Run(Job):
    """One start of a container."""

    container: "Container" = None

    @property
    def name(self):
        return self.container.name

    def ask_engine_to_stop(self, grace_seconds, timeout):
        self.container.was_stopped |= self.engine == "answers"
        return super().ask_engine_to_stop(grace_seconds, timeout)


@dataclass(eq=False)
class Container:
    host: "PoolHost"
    repo: str
    id: str
    name: str
    own_name: str
    queues: bool
    has_policy: bool = False
    other_names: tuple = ()
    # What its engine says of every start.
    fault: str = ""
    traits: dict = field(default_factory=dict)
    runs: list = field(default_factory=list)
    # The nodes of a start whose name the engine has resolved, and which has no processes yet.
    starting: frozenset = None
    # The engine's opinion, which lags behind the kernel's.
    is_thought_running: bool = False
    was_stopped: bool = False
    error: str = ""

    @property
    def is_running(self):
        return bool(self.runs) and self.runs[-1].is_running

    @property
    def cards(self):
        return self.runs[-1].cards

    def resolve(self):
        self.starting = self.host.published.get(self.own_name)
        self.error = self.fault or ("" if self.starting else UNRESOLVABLE)
        if self.error:
            self.starting, self.is_thought_running = None, False
            raise EngineRefusalError(self.error, 500, self.error)

    def finish_starting(self):
        if self.starting:
            names, host = (*self.other_names, self.own_name), self.host
            self.runs.append(Run(host, self.repo, len(host.jobs), names, self.starting, container=self, **self.traits))
            host.jobs.append(self.runs[-1])
            host.up.append(self.runs[-1])
            self.starting, self.is_thought_running, self.was_stopped = None, True, False

    def end(self):
        self.runs[-1].is_running = False

    def let_engine_act(self):
        self.finish_starting()
        if self.is_thought_running and not self.is_running:
            self.is_thought_running = False
            if self.has_policy and not self.was_stopped:
                self.is_thought_running = True
                with contextlib.suppress(EngineRefusalError):
                    self.resolve()
                self.finish_starting()

    def stop(self):
        self.finish_starting()
        self.was_stopped, self.is_thought_running = True, False
        if self.runs:
            self.end()

    def remove(self):
        self.stop()
        del self.host.containers[self.id]


class FakeEngines(Engines):
    def __init__(self, host):
        self.host = host

    def stored(self, repo, container_id):
        found = self.host.containers.get(container_id)
        if found is None or found.repo != repo:
            return StoredContainer(container_id, container_id[:12], (), False, 0, 15)
        return StoredContainer(
            *(found.id, found.name, (*found.other_names, found.own_name), found.has_policy, 0, 15),
            has_run=bool(found.runs),
            is_running=found.is_thought_running,
            error=found.error,
            owner="alice",
            started_at=str(len(found.runs)),
            is_to_restart=found.has_policy and not found.was_stopped,
        )

    def has_processes(self, claim):
        self.host.step("look at a container")
        return claim.id in self.host.containers and self.host.containers[claim.id].is_running

    def existing(self, repo):
        return self.host.containers

    def last_start(self, claim):
        self.host.step("ask an engine")
        if found := self.host.containers.get(claim.id):
            found.finish_starting()
        return str(len(found.runs)) if found else None

    def start(self, claim):
        self.host.step("ask for a start")
        found = self.host.containers[claim.id]
        if claim.restart is not None:
            found.stop()
        if not found.is_thought_running:
            found.resolve()
            self.host.step("wait for a start")
            found.finish_starting()

    def remove(self, claim):
        self.host.step("remove a container")
        if claim.id in self.host.containers:
            self.host.containers[claim.id].remove()

    def publish(self, claim, devices):
        self.host.step("publish a name")
        nodes = [node.path for device in devices for node in (*device.nodes, *device.shared_nodes)]
        self.host.published[claim.name] = numbers_of(nodes)

    def is_published(self, claim):
        return claim.name in self.host.published

    def withdraw(self, repos, keep):
        for name in sorted(set(self.host.published) - {claim.name for claim in keep}):
            self.host.step("withdraw a name")
            del self.host.published[name]


class FakeCards(Cards):
    """Each card's load is a percentage, or None for unknown."""

    def __init__(self, host):
        self.host, self.loads, self.outsiders, self.misfits = host, dict.fromkeys(CARDS, 50), set(), {}
        self.sample, self.sampled_at = None, None

    def conditions(self, grants, now):
        out = outages.read_outages(self.host.ledger.path.parent, always_cordon=True)
        with mock.patch("time.monotonic", lambda: self.host.seconds):
            return judge_cards(grants, out, None if self.sample is None or self.sample.is_stale() else self.sample, now)

    def take_sample(self):
        def card(name):
            processes = (Process(1, account="mallory"),) if name in self.outsiders else ()
            return CardSample(name, name, "ok", (name,), load=Load(self.loads[name], processes=processes))

        self.sample = Sample("", self.host.seconds, tuple(map(card, CARDS)))

    def misfit(self, device):
        return self.misfits.get(device.name)


class PoolHost(FakeHost):
    """The warden's threads are `tasks`, which run when a test says so."""

    def __init__(self, folder):
        super().__init__(folder)
        for module, step in ((claims, "write the book"), (terms, "write the terms")):
            self._patch(module, "write_atomically", self._stepping(step, module.write_atomically))
        self.containers, self.published, self.up, self.tasks, self.made = {}, {}, [], [], 0
        self.cards, self._live = FakeCards(self), (None, None)
        self.start_warden()

    def knows_the_pool(self):
        return True

    def live_devices(self):
        if self._live[0] is not self.spec:
            self._live = self.spec, super().live_devices()
        return self._live[1]

    def running(self):
        self.up = [run for run in self.up if run.is_running]
        return self.up

    def holders(self, live):
        self.step("list the containers")
        ids = {run: run.container.id if isinstance(run, Run) else run.name for run in self.running()}
        return [Holder(r.repo, r.name, ids[r], r.names, live.cards_behind(r.numbers), r.numbers, r.start) for r in ids]

    # What people do on it

    def declare(self, indexes, shares, *grants, max_seconds=None, idle_seconds=None, **options):
        pooled = [Grant(POOL, f"{KIND}={index}", exclusive=True) for index in indexes]
        return self.run(*pooled, *grants, terms=terms.Terms(shares, max_seconds, idle_seconds), **options)

    def start(self, repo, name, **traits):
        job = super().start(repo, name, **traits)
        self.up += [job] if job else []
        return job

    def create(self, repo, count=1, queues=False, time=None, removes=False, **traits):
        self.made += 1
        own_name = Wish(KIND, count, f"{self.made:016x}", queues, removes, read_duration(time or "")).own_name
        made = Container(self, repo, f"{self.made:064x}", f"{repo}{self.made}", own_name, queues, **traits)
        self.containers[made.id] = made
        return made

    def ask_to_start(self, container, restart=None):
        """Return what the gate would hear: a state, or a refusal."""
        try:
            answer = self.warden.start(container.repo, container.id, restart)
        except GpugateError as error:
            return str(error)
        return answer.get("error", answer["state"])

    def submit(self, repo, count=1, **traits):
        container = self.create(repo, count, **traits)
        container.answer = self.ask_to_start(container)
        self.settle()
        return container

    def finish(self, *containers):
        for container in containers:
            container.stop()
        self.settle()

    def after(self, **span):
        self.pass_time(**span)
        self.cards.take_sample()
        self.settle()

    def drain(self, *cards):
        text = outages.Maintenance({card: [card] for card in cards}).to_text()
        self.ledger.path.with_name("maintenance.json").write_text(text)

    def start_warden(self):
        self.tasks = []
        self.warden = PoolDuty(self, FakeEngines(self), self.cards, self.tasks.append)

    def settle(self):
        """Let the warden go on until it has nothing left to do."""
        self.warden.take_turn()
        while self.tasks:
            while self.tasks:
                self.tasks.pop(0)()
            self.warden.take_turn()

    def reboot(self):
        for container in self.containers.values():
            container.starting, container.is_thought_running = None, False
        for run in self.running():
            run.is_running = False
        self.published, self.fence = {}, dict.fromkeys(REPOS, CLOSED)
        with contextlib.suppress(FileNotFoundError):
            self.log_stops()
            self.stop_record.path.unlink()
        self.start_warden()

    # What can be seen on it

    @property
    def book(self):
        return claims.read_book(self.claims_file)

    def stop_reasons(self):
        return {entry["container"]: entry["reason"] for entry in self.logged("stop")}

    def events(self, container):
        entries = [*self.logged(None), *self.book.unlogged]
        return [(entry["event"], entry["reason"]) for entry in entries if entry.get("id") == container.id]
