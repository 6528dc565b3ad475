"""Thousands of jobs, with members, engines, runs, reboots and the warden in any order, with a crash at any step."""

import contextlib
import random
import re
from collections import Counter
from datetime import timedelta
from functools import partial

from ansible_collections.gpugate.host.plugins.module_utils._access.grants import Grant
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._base.wishes import wish_of
from ansible_collections.gpugate.host.plugins.module_utils._system.engine.api import EngineRefusalError
from support.fake_host import CARDS, REPOS, Killed, true_cards
from support.fake_pool import ALICE, BOB, KIND, MODELS, NO_SUCH_COMMAND, PoolHost

SEEDS, JOBS = 6, 260
STEPS = {
    *("list the containers", "read the fences", "look at a container", "withdraw a name", "write the book"),
    *("set the fence", "ask an engine", "publish a name", "ask for a start", "wait for a start", "remove a container"),
    *("write the stops", "signal", "write the ledger", "write the audit log", "ask a gate"),
}
EVENTS = {
    *("started", "queued", "refused", "reboot", "time limit", "idle", "out of the pool", "share"),
    *("a hang", "host trouble", "a step", "damage", "a full disk", "borrowed", "a shared card"),
}


def step_kind(step):
    return "signal" if step.startswith("signal") else step.partition(" of ")[0]


class Machine:
    share_of_borrowers = 0.15

    def __init__(self, host, seed):
        self.host, self.random = host, random.Random(seed)
        host.declare([0, 1, 2], dict.fromkeys(REPOS, 2), max_seconds=7200, idle_seconds=1800)
        host.watch, host.before_signal = self.check_cards, self.check_signal
        # The jobs that were promised a turn, how often each was asked for, and the runs that a change may harm.
        self.promised, self.asked, self.exposed = set(), Counter(), set()
        # Only these repos ask for parts, so a card is never open to another beside one of them.
        self.part_takers = set(REPOS[:2])
        self.deaths, self.seen = Counter(), Counter()
        host.on_call, self.hung = self.engine_thinks, None
        # The time that has really passed, and when each container got the cards that it has.
        self.before_boot, self.held_since = 0.0, {}

    # What must hold between any two steps

    def check_cards(self):
        host, runs = self.host, self.host.running()
        users = [(run.container, run.cards) for run in runs]
        users += [(each, true_cards(each.starting)) for each in host.containers.values() if each.starting]
        for card, (_model, size) in zip(CARDS, MODELS):
            wishes = [wish_of(each.own_name) for each, cards in users if card in cards]
            assert sum(wish.part_mib or size for wish in wishes) <= size, "a card is held twice"
            assert all(wish.min_mib <= size for wish in wishes), "a card fails its job's wish"
            self.seen += Counter({"a shared card": len(wishes) > 1})
            open_to = {repo for repo in REPOS if card in host.open_cards(repo)}
            assert len(open_to) <= 1 or open_to <= self.part_takers, "a card is open to two repos"
        for run in runs:
            assert run.reach == run.numbers, f"{run.name} is fenced off its card"

    def check_signal(self, run, _name):
        reason = [entry["reason"] for entry in self.host.stops_on_record() if entry["id"] == run.container.id][-1]
        cause = next(
            cause for cause in ("borrowed", "time limit", "idle", "out of the pool", "share") if cause in reason
        )
        is_borrower = wish_of(run.container.own_name).preemptible
        assert cause in ("time limit", "idle") or run.container in self.exposed or is_borrower
        assert cause != "borrowed" or is_borrower
        if cause in ("time limit", "idle"):
            shortest = 1800 if cause == "idle" else 600 if ":600s" in run.container.own_name else 7200
            assert self.elapsed - self.held_since[run.container.id] >= shortest, f"{run.name} was stopped early"
        self.seen[cause] += 1

    @property
    def elapsed(self):
        return self.before_boot + self.host.seconds

    def note_claims(self):
        with contextlib.suppress(GpugateError):
            self.held_since = {c.id: self.held_since.get(c.id, self.elapsed) for c in self.host.book.holding}

    def engine_thinks(self, repo, call):
        """Any call may fail, or hang while the rest of the host goes on."""
        chance = self.random.random()
        if repo == self.hung or (chance < 0.01 and not self.hung):
            raise GpugateError("The engine gave no answer.")
        if chance < 0.03 and call == "ask for a start":
            self.seen["host trouble"] += 1
            raise EngineRefusalError("", 500, "mkdir /run/containerd: no space left on device")
        if chance > 0.975 and not self.hung:
            self.hang(repo)
            if self.random.random() < 0.5:
                raise GpugateError("The engine gave no answer.")

    def hang(self, repo):
        host, fault = self.host, self.host.fault
        host.fault, self.hung = lambda _step: None, repo
        self.note_claims()
        held = {claim.id for claim in host.book.holding}
        for container in self.some(lambda each: each.is_running and each.repo != repo):
            container.stop()
        for seconds in (0, 1):
            host.after(seconds=seconds)
            self.note_claims()
        due = [each for each in host.shown()["waiting"] if each["reason"] == "its turn has come"]
        assert not due, f"a card stands free while {repo} hangs"
        late = [c for c in host.shown()["claims"] if c["repo"] != repo and c["state"] == "stopping"]
        assert not [c for c in late if c["id"] in host.containers and host.containers[c["id"]].is_running]
        assert not [c for c in host.book.holding if c.repo == repo and c.id not in held], f"{repo} has pinned a card"
        host.fault, self.hung = fault, None
        self.seen["a hang"] += 1

    @contextlib.contextmanager
    def failing(self, is_warden=True):
        """A step fails, or the process dies there. The kinds of step that have seen the fewest deaths get the next."""
        is_unlucky = self.random.random() < 0.25
        error = self.random.choice([Killed(), Killed(), GpugateError("Failed.")])

        def fault(step):
            is_first = not self.deaths[step_kind(step)] and isinstance(error, Killed)
            if (is_unlucky or is_first) and self.random.random() < 3 / (3 + self.deaths[step_kind(step)] ** 2):
                self.deaths[step_kind(step)] += isinstance(error, Killed)
                raise error

        self.host.fault = fault
        try:
            with contextlib.suppress(GpugateError):
                yield
        except Killed:
            if is_warden:
                self.host.start_warden()
        self.host.fault = lambda _step: None

    # The moves

    def ask(self, container, restart=None):
        self.asked[container] += 1
        with self.failing():
            answer = self.host.ask_to_start(container, restart)
            self.seen[answer if answer in ("started", "queued") else "refused"] += 1
            if answer == "queued" and not container.runs and container.queues:
                self.promised.add(container)

    def submit(self):
        chance, pick = self.random.random, self.random.choice
        queues, has_policy = chance() < 0.75, chance() < 0.1
        repo, labels = pick(REPOS), pick([{}, {}, {}, {"min-memory": "60G"}])
        labels |= {"part": pick(["20G", "40G"])} if repo in self.part_takers and chance() < 0.3 else {}
        labels |= {"preemptible": "true"} if chance() < self.share_of_borrowers else {}
        container = self.host.create(
            repo,
            count=1 if "part" in labels else pick([1, 1, 1, 2]),
            labels=labels,
            queues=queues,
            time="10m" if chance() < 0.1 else None,
            removes=queues and not has_policy and chance() < 0.2,
            has_policy=has_policy,
            uid=BOB if chance() < 0.1 else ALICE,
            ports=((80, "tcp"),) if chance() < 0.1 else (),
            fault=NO_SUCH_COMMAND if chance() < 0.03 else "",
            traits={"temper": pick(["obeys", "ignores"]), "engine": pick(["answers", "hangs"])},
        )
        self.ask(container)

    def some(self, condition=lambda _container: True):
        found = [container for container in self.host.containers.values() if condition(container)]
        return self.random.sample(found, min(1, len(found)))

    def end_job(self):
        for container in self.some(lambda each: each.is_running):
            container.stop() if self.random.random() < 0.5 else container.end()

    def member_acts(self):
        for container in self.some():
            verb = self.random.choice(["start", "restart", "stop", "rm"])
            # The gate inspects it first, which waits for a start that is under way.
            container.finish_starting()
            if verb == "rm":
                self.promised.discard(container)
                container.remove()
            elif verb == "stop":
                self.promised.discard(container)
                with self.failing():
                    if container.is_thought_running or not self.host.warden.leave(container.repo, container.id, "bob"):
                        container.stop()
            elif verb == "restart" or not container.is_thought_running:
                self.ask(container, {} if verb == "restart" else None)

    def engines_act(self):
        for container in list(self.host.containers.values()):
            if self.random.random() < 0.7:
                container.let_engine_act()
            is_over = container.runs and not (container.is_thought_running or container.is_running)
            if is_over and self.random.random() < 0.1 and not self.host.book.find(container.repo, container.id):
                container.remove()

    def warden_acts(self):
        with self.failing():
            self.host.take_turn()
            while self.host.tasks and self.random.random() < 0.85:
                self.host.tasks.pop(self.random.randrange(len(self.host.tasks)))()

    def other_duties_act(self):
        with self.failing():
            self.host.let_warden_act()

    def pass_time(self):
        cards = self.host.cards
        cards.loads = {card: self.random.choice([0, 0, 0, 80, None]) for card in CARDS}
        cards.outsiders = {card for card in CARDS if self.random.random() < 0.05}
        self.host.drain(*(card for card in CARDS if self.random.random() < 0.05))
        for _half in range(2):
            self.host.pass_time(minutes=self.random.choice([1, 35]))
            cards.take_sample()
            self.warden_acts()
            self.note_claims()

    def run(self):
        """A card that is not in the pool is some repo's reservation."""
        host, pick = self.host, self.random.choice
        pooled = [index for index in range(3) if self.random.random() < 0.75] or [0]
        owners = {index: pick(REPOS) for index in range(3) if index not in pooled}
        shares = {repo: share for repo in REPOS if (share := pick([0, 0, 1, 1, 2, 2, 3, 3]))}
        claims = host.book.holding
        for claim in claims:
            kept = {CARDS[index] for index in range(3) if owners.get(index, claim.repo) == claim.repo}
            held = sum(len(other.cards) for other in claims if other.repo == claim.repo)
            if claim.id in host.containers and not (claim.cards <= kept and held <= shares.get(claim.repo, 0)):
                self.exposed.add(host.containers[claim.id])
        grants = [Grant(repo, f"{KIND}={index}", exclusive=True) for index, repo in owners.items()]
        with self.failing(is_warden=False):
            host.declare(
                pooled, shares, *grants, max_seconds=7200, idle_seconds=1800, on_revoke=pick(["stop", "report"])
            )

    def step_the_clock(self):
        self.host.clock += timedelta(hours=self.random.choice([25, -1]))
        self.seen["a step"] += 1

    def remove_bob(self):
        host, repo = self.host, self.random.choice(REPOS)
        self.promised -= {each for each in self.promised if (each.repo, each.uid) == (repo, BOB)}
        host.members[repo] = {ALICE}
        self.warden_acts()
        host.members[repo] = {ALICE, BOB}

    def meanwhile(self):
        for move in (self.other_duties_act, self.warden_acts, self.end_job, self.submit, self.warden_acts):
            move()

    def damage_a_file(self):
        path, is_lost = self.random.choice(
            [(self.host.claims_file, False), *((self.host.ledger.path, x) for x in (0, 1))]
        )
        if path.exists():
            text, self.host.on_call = path.read_text(), lambda _repo, _call: None
            path.unlink() if is_lost else path.write_text(text[:-9])
            self.meanwhile()
            path.write_text(text)
            self.host.on_call = self.engine_thinks
            self.seen["damage"] += 1

    def fill_a_disk(self):
        self.host.full = self.random.choice([("stops",), ("ledger", "book", "audit log")])
        self.host.on_call = lambda _repo, _call: None
        self.meanwhile()
        self.host.full, self.host.on_call = (), self.engine_thinks
        self.seen["a full disk"] += 1

    def reboot(self):
        self.before_boot += self.host.seconds
        self.host.reboot()
        self.seen["reboot"] += 1

    def play(self):
        moves = {self.submit: 20, self.end_job: 34, self.warden_acts: 40, self.engines_act: 15, self.member_acts: 5}
        moves |= {self.pass_time: 3, self.other_duties_act: 2, self.run: 2.5, self.reboot: 0.4}
        moves |= {self.step_the_clock: 1, self.remove_bob: 0.3, self.damage_a_file: 0.6, self.fill_a_disk: 0.6}
        while self.host.made < JOBS:
            self.random.choices(list(moves), list(moves.values()))[0]()
            self.note_claims()

    def run_dry(self):
        """With all mended, every job that was promised a turn gets it, and nothing is left behind."""
        host = self.host
        self.exposed = set(host.containers.values())
        host.cards.outsiders, host.on_call = set(), lambda _repo, _call: None
        host.drain()
        for _round in range(2 * JOBS):
            for run in host.running():
                run.container.stop()
            host.declare([0, 1, 2], dict.fromkeys(REPOS, 3)) if not _round else None
            for container in list(host.containers.values()):
                container.let_engine_act()
            host.after(minutes=1)
            if not (host.book.claims or host.book.unlogged):
                break
        assert not host.book.claims, "a claim has leaked"
        assert not (host.published or any(map(host.open_cards, REPOS)))
        assert not [each.name for each in self.promised if not (each.runs or each.fault)], "a job was lost"
        assert all(
            len(each.runs) <= count
            for each, count in self.asked.items()
            if not (each.has_policy or ":borrow" in each.own_name)
        )
        assert not [each for each in self.promised if ":rm" in each.own_name and each.id in host.containers]
        left = {entry["id"]: entry["reason"] for entry in host.logged(None) if entry["event"] in ("dequeue", "release")}
        for entry in host.logged("queue"):
            assert re.search(
                "borrowed|ended|removed|stopped it|anew|limit|idle|pyton|start failed", left[entry["id"]]
            ), entry
        have_run = {run.container.id for run in host.jobs}
        assert all(have_run <= {entry["id"] for entry in host.logged(event)} for event in ("claim", "release"))
        assert {run.name for run in host.jobs if run.signals} <= {entry["container"] for entry in host.logged("stop")}


class LendingMachine(Machine):
    """Repo a has reserved the last card, and lends it while it is idle."""

    share_of_borrowers = 0.7

    def __init__(self, host, seed):
        super().__init__(host, seed)
        self.reservation = Grant("a", f"{KIND}=2", exclusive=True, lend_idle=True)
        host.declare([0], dict.fromkeys(REPOS, 1), self.reservation, max_seconds=7200, idle_seconds=1800)
        self.request = host.create("a", other_names=(self.reservation.device,))
        self.owners_jobs = []

    def check_cards(self):
        users = [run for run in self.host.running() if CARDS[2] in run.cards]
        starting = [c for c in self.host.containers.values() if c.starting and CARDS[2] in true_cards(c.starting)]
        guests = [*starting, *(run.container for run in users if run not in self.owners_jobs)]
        assert all(wish_of(each.own_name).preemptible for each in guests)
        assert not (guests and set(users) & set(self.owners_jobs)), "the owner shares its card with a borrower"
        assert all(run.reach == run.numbers for run in self.host.running())
        self.seen["a lent card"] += bool(guests)

    def check_signal(self, run, name):
        assert run not in self.owners_jobs
        super().check_signal(run, name)

    def some(self, condition=lambda _container: True):
        return super().some(lambda each: each is not self.request and condition(each))

    def run(self):
        """The owner ends its job, or starts one: through the gate, or as a restart policy would."""
        host, was_lent = self.host, any(CARDS[2] in run.cards for run in self.host.running())
        if running := [job for job in self.owners_jobs if job.is_running]:
            running[0].is_running = False
            return
        if not was_lent and self.random.random() < 0.9:
            return
        if self.random.random() < 0.7:
            for _try in range(20):
                with self.failing():
                    if host.warden.want("a", self.request.id):
                        break
                self.engines_act()
                self.warden_acts()
                host.pass_time(seconds=1)
        if job := host.start_past_the_gate("a", self.reservation.device):
            self.owners_jobs.append(job)
            self.seen["taken back"] += was_lent
        self.check_cards()


def test_a_lent_card_is_never_shared_with_its_owner_whose_jobs_are_never_stopped(tmp_path):
    seen = Counter()
    for seed in range(4 * SEEDS):
        with PoolHost(tmp_path / str(seed)) as host:
            machine = LendingMachine(host, seed)
            moves = {machine.submit: 10, machine.end_job: 10, machine.warden_acts: 20, machine.engines_act: 10}
            moves |= {machine.run: 5, machine.other_duties_act: 2, machine.member_acts: 2, machine.pass_time: 1}
            moves[partial(host.pass_time, seconds=11)] = 10
            while host.made < JOBS // 5:
                machine.random.choices(list(moves), list(moves.values()))[0]()
                machine.note_claims()
        seen += machine.seen
        if seed and seen["taken back"] >= 10:
            break
    assert seen["taken back"] >= 10


def test_no_card_is_held_twice_no_claim_leaks_and_no_queued_job_is_lost(tmp_path):
    deaths, seen = Counter(), Counter()
    for seed in range(4 * SEEDS):
        with PoolHost(tmp_path / str(seed)) as host:
            machine = Machine(host, seed)
            machine.play()
            machine.run_dry()
        deaths, seen = deaths + machine.deaths, seen + machine.seen
        if seed >= SEEDS - 1 and set(deaths) >= STEPS and set(seen) == EVENTS:
            break
    assert set(deaths) >= STEPS
    assert set(seen) == EVENTS
