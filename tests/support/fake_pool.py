"""A fake host with a pool: engines that resolve names at each start, a sampler, and a warden that can be killed."""

import contextlib
from dataclasses import dataclass, field
from datetime import timedelta
from types import SimpleNamespace
from unittest import mock

from ansible_collections.gpugate.host.plugins.module_utils._access.grants import Grant
from ansible_collections.gpugate.host.plugins.module_utils._access.holders import Holder
from ansible_collections.gpugate.host.plugins.module_utils._access.pool.claims import read_book
from ansible_collections.gpugate.host.plugins.module_utils._access.pool.engines import Engines
from ansible_collections.gpugate.host.plugins.module_utils._access.pool.gauges import Gauges
from ansible_collections.gpugate.host.plugins.module_utils._access.pool.keeper import PoolKeeper
from ansible_collections.gpugate.host.plugins.module_utils._access.pool.overview import overview
from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._base.times import read_duration
from ansible_collections.gpugate.host.plugins.module_utils._base.wishes import Wish, wish_of, with_labels
from ansible_collections.gpugate.host.plugins.module_utils._cards import sample
from ansible_collections.gpugate.host.plugins.module_utils._cards.sample import CardSample, Load, Process, Sample
from ansible_collections.gpugate.host.plugins.module_utils._declare.grants import POOL, Terms
from ansible_collections.gpugate.host.plugins.module_utils._system.engine.api import EngineRefusalError
from ansible_collections.gpugate.host.plugins.module_utils._system.engine.files import StoredContainer
from support.fake_host import CARDS, CLOSED, REPOS, FakeHost, FakeSpecs, Job, numbers_of

ALICE, BOB = 1001, 1002
MODELS = (("NVIDIA A100-SXM4-80GB", 81920), ("NVIDIA A100-SXM4-80GB", 81920), ("NVIDIA L40S", 46068))
KIND = "nvidia.com/gpu"
NO_SUCH_COMMAND = 'unable to start container process: exec: "pyton": executable file not found in $PATH'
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
    # What its gate says of every start.
    refusal: str = None
    ports: tuple = ()
    uid: int = ALICE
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
        self.starting = self.host.own_specs[self.repo].own.get(wish_of(self.own_name).token)
        is_closed = self.host.own_specs[self.repo].names & set(self.other_names)
        self.error = self.fault or ("" if self.starting and not is_closed else UNRESOLVABLE)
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
        super().__init__(mock.Mock(obstacle=lambda _repo, _id: None), lambda repo: frozenset(host.members[repo]))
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
            ports=found.ports,
            started_at=str(len(found.runs)),
            is_to_restart=found.has_policy and not found.was_stopped,
        )

    def all_stored(self, repo):
        jobs = (job for job in self.host.running() if job.repo == repo and not isinstance(job, Run))
        return [
            StoredContainer(job.name, job.name, job.names, job in self.host.services, 0, 15, is_running=True)
            for job in jobs
        ]

    def has_processes(self, claim):
        self.host.step("look at a container")
        return claim.id in self.host.containers and self.host.containers[claim.id].is_running

    def existing(self, repo):
        return self.host.containers

    def running(self, repo):
        return [run.container.id for run in self.host.running() if run.repo == repo and isinstance(run, Run)]

    def folders(self, claims):
        return set()

    def refusal(self, entry):
        self.host.call(entry.repo, "ask a gate")
        return self.host.containers[entry.id].refusal if entry.id in self.host.containers else "No such container"

    def last_start(self, claim):
        self.host.call(claim.repo, "ask an engine")
        if found := self.host.containers.get(claim.id):
            found.finish_starting()
        return str(len(found.runs)) if found else None

    def start(self, claim):
        self.host.call(claim.repo, "ask for a start")
        if not (found := self.host.containers.get(claim.id)):
            raise EngineRefusalError("", 404, "No such container")
        if claim.restart is not None:
            found.stop()
        if not found.is_thought_running:
            found.resolve()
            self.host.call(claim.repo, "wait for a start")
            found.finish_starting()

    def remove(self, claim):
        self.host.call(claim.repo, "remove a container")
        if claim.id in self.host.containers:
            self.host.containers[claim.id].remove()

    def publish(self, claim, devices, cap_uuid):
        self.host.call(claim.repo, "publish a name")
        nodes = [node.path for device in devices for node in (*device.nodes, *device.shared_nodes)]
        self.host.caps[claim.id] = cap_uuid
        self.host.own_specs[claim.repo].own[claim.wish.token] = numbers_of(nodes)

    def is_published(self, claim):
        return claim.wish.token in self.host.own_specs[claim.repo].own


class FakeGauges(Gauges):
    """Each card's load is a percentage, or None for unknown. A card with nothing on it has none."""

    def __init__(self, host):
        self.host, self.loads, self.outsiders, self.misfits = host, dict.fromkeys(CARDS, 50), set(), {}
        # The memory of each container's process, by its id, and the cards whose driver can cap it.
        self.sample, self.memory, self.capping = None, {}, set()
        super().__init__(lambda: self.sample)

    def take_sample(self):
        def card(name):
            runs = [run for run in self.host.running() if name in run.cards]
            jobs = tuple(sample.Job(run.repo, run.name, self.host.id_of(run), parts=(name,)) for run in runs)
            processes = tuple(Process(2, self.memory.get(job.id), repo=job.repo, container_id=job.id) for job in jobs)
            processes += (Process(1, account="mallory"),) if name in self.outsiders else ()
            load = Load(self.loads[name] if processes else 0, 0, processes=processes)
            (model, size), uuid = MODELS[CARDS.index(name)], name if name in self.capping else None
            return CardSample(name, model, "ok", (name,), memory_mib=size, load=load, jobs=jobs, cap_uuid=uuid)

        self.sample = Sample("", self.host.seconds, tuple(map(card, CARDS)))

    def misfit(self, device):
        return self.misfits.get(device.name)


class PoolHost(FakeHost):
    """The warden's threads are `tasks`, which run when a test says so."""

    def __init__(self, folder):
        super().__init__(folder)
        self._patch(sample, "time", SimpleNamespace(monotonic=lambda: self.seconds))
        self.containers, self.up, self.tasks, self.made = {}, [], [], 0
        # The jobs on granted cards that have a restart policy.
        self.services = set()
        self.caps = {}
        self.cards, self._live = FakeGauges(self), (None, None)
        self.members = {repo: {ALICE, BOB} for repo in REPOS}
        # It runs in place of an engine's thinking, and may raise.
        self.on_call = lambda _repo, _call: None
        self.start_warden()

    def call(self, repo, name):
        self.step(name)
        self.on_call(repo, name)

    def stop(self, stops):
        before = self.seconds
        try:
            return super().stop(stops)
        finally:
            self.clock += timedelta(seconds=self.seconds - before)

    def live_devices(self):
        if self._live[0] is not self.spec:
            self._live = self.spec, super().live_devices()
        return self._live[1]

    def running(self):
        self.up = [run for run in self.up if run.is_running]
        return self.up

    def id_of(self, run):
        return run.container.id if isinstance(run, Run) else run.name

    def holders(self, live):
        self.step("list the containers")
        ids = {run: self.id_of(run) for run in self.running()}
        return [Holder(r.repo, r.name, ids[r], r.names, live.cards_behind(r.numbers), r.numbers, r.start) for r in ids]

    # What people do on it

    def declare(self, indexes, shares, *grants, max_seconds=None, idle_seconds=None, per_person=(), **options):
        pooled = [Grant(POOL, f"{KIND}={index}", exclusive=True) for index in indexes]
        return self.run(
            *pooled, *grants, terms=Terms(shares, max_seconds, idle_seconds, dict(per_person), parts=True), **options
        )

    def start_past_the_gate(self, repo, name, **traits):
        job = super().start_past_the_gate(repo, name, **traits)
        self.up += [job] if job else []
        return job

    def create(self, repo, count=1, queues=False, time=None, removes=False, labels=(), **traits):
        self.made += 1
        wish = Wish(KIND, count, f"{self.made:016x}", queues, removes, read_duration(time) if time else None)
        wish = with_labels(wish, {f"gpugate.{name}": value for name, value in dict(labels).items()})
        made = Container(self, repo, f"{self.made:064x}", f"{repo}{self.made}", wish.own_name, wish.queues, **traits)
        self.containers[made.id] = made
        return made

    def ask_to_start(self, container, restart=None):
        """Return what the gate would hear: a state, or a refusal."""
        try:
            account = "alice" if container.uid == ALICE else "bob"
            answer = self.warden.start(container.repo, container.id, restart, container.uid, account)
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
        self.run(scope=frozenset(), drain=[f"{KIND}={card}" for card in cards])

    def start_warden(self):
        self.tasks = []
        self.warden = PoolKeeper(self, FakeEngines(self), self.cards, self.tasks.append)

    def take_turn(self):
        self.again = self.warden.take_turn(Changes(check_mode=False))

    def settle(self):
        """Let the warden go on until it has nothing left to do."""
        for _round in range(1000):
            self.take_turn()
            if not self.tasks:
                return
            while self.tasks:
                self.tasks.pop(0)()
        raise AssertionError("The warden does not come to rest.")

    def reboot(self):
        for container in self.containers.values():
            container.starting, container.is_thought_running = None, False
        for run in self.running():
            run.is_running = False
        self.own_specs, self.fence = {repo: FakeSpecs(self) for repo in REPOS}, dict.fromkeys(REPOS, CLOSED)
        self.boots, self.seconds, self.cards.sample = self.boots + 1, 0.0, None
        with contextlib.suppress(FileNotFoundError):
            self.log_stops()
            self.stop_record.path.unlink()
        self.start_warden()

    # What can be seen on it

    @property
    def book(self):
        return read_book(self.claims_file)

    @property
    def published(self):
        return [token for specs in self.own_specs.values() for token in specs.own]

    def shown(self):
        return overview(self.book, self.look().access.pool, self.clock)

    def stop_reasons(self):
        return {entry["container"]: entry["reason"] for entry in self.logged("stop")}

    def events(self, container):
        entries = [*self.logged(None), *self.book.unlogged]
        return [(entry["event"], entry["reason"]) for entry in entries if entry.get("id") == container.id]
