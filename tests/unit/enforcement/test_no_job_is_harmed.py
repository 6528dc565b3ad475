"""Runs, the warden, jobs, time and hardware in any order, where any step of a run can fail or be its last."""

import contextlib
import itertools
import random
from datetime import timedelta

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.grants import Grant
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from support.fake_host import CARDS, REPOS, FakeHost, Killed

# Names whose cards overlap with neither holding the other's, as somebody's own spec may define them.
PAIRS = {"lab.test/pair=ab": ["/dev/nvidia0", "/dev/nvidia1"], "lab.test/pair=bc": ["/dev/nvidia1", "/dev/nvidia2"]}
NO_CARDS = ("expired", "booked", "returning")


class Machine:
    def __init__(self, host, seed, lends=False):
        self.host, self.random, self.lends = host, random.Random(seed), lends
        host.spec |= PAIRS
        host.watch, host.before_signal = self.check_fences, self.check_signal
        # The jobs that must not be stopped, and what each job could open when it was first seen.
        self.protected, self.reach = set(), {}
        self.terms, self.stored_grants, self.seen = {}, (), set()

    def in_force(self):
        with contextlib.suppress(GpugateError):
            self.stored_grants = (
                self.host.ledger.read().grants if self.host.ledger.path.exists() else self.stored_grants
            )
        return [grant for grant in self.stored_grants if grant.state_at(self.host.clock) not in NO_CARDS]

    def protect(self, *declarations):
        """Protect each job whose repo has its cards in all of these."""
        self.protected = {
            job
            for job in self.host.running()
            if all(job.cards <= {c for repo, cards in each if repo == job.repo for c in cards} for each in declarations)
        }

    def check_fences(self):
        for job in self.host.running():
            assert job.reach >= self.reach.setdefault(job, job.reach), f"a fence closed under {job.name}"
        for grant in self.in_force():
            passed = grant.cards - grant.awaits if grant.exclusive and grant.state != "arriving" else set()
            for repo in set(REPOS) - {grant.owner}:
                assert not passed & self.host.open_cards(repo), f"{grant} is open to {repo}"
                assert not [job for job in self.host.running() if job.repo == repo and job.cards & passed]

    def check_signal(self, job, name):
        assert job not in self.protected, f"{job.name} was stopped"
        on_record = self.host.stops_on_record()
        assert any(entry["container"] == job.name and entry["reason"] for entry in on_record)
        if name == "TERM":
            # With a second signal, the job would not have its grace period to save.
            assert self.host.seconds >= self.terms.get(job, 0)
            self.terms[job] = self.host.seconds + self.host.ledger.read().grace_seconds
        self.seen.add("a stop")

    def declaration(self):
        """Mostly an edit of what stands, since a random one nearly always conflicts."""
        pick, host = self.random, self.host
        standing = [grant for grant in self.in_force() if not grant.lent_by]
        grants = [Grant(g.owner, g.device, g.exclusive, g.until) for g in standing if pick.random() < 0.8]
        for _edit in range(pick.randint(1, 2) if host.spec else 0):
            until = host.clock + timedelta(hours=1) if pick.random() < 0.2 else None
            new = Grant(pick.choice(REPOS), pick.choice(sorted(host.spec)), pick.random() < 0.6, until)
            rivals = [g for g in grants if host.cards_named(g.device) & host.cards_named(new.device)]
            gone = [
                g for g in rivals if (pick.random() < 0.7 if g.owner == new.owner else g.exclusive or new.exclusive)
            ]
            grants = [*(g for g in grants if g not in gone and g.key != new.key), new]
        return [*grants, *self.loans(grants)] if self.lends else grants

    def loans(self, grants):
        """Most of those that stand, and often a new one, which starts now or later."""
        pick, now = self.random, self.host.clock
        owners, taken = [g for g in grants if g.exclusive and not g.until], {grant.key for grant in grants}
        loans = {
            g.key: Grant(g.owner, g.device, True, g.until, lent_by=g.lent_by, start=g.start)
            for g in self.stored_grants
            if g.lent_by and not g.is_called_back and pick.random() < 0.8 and any(o.owner == g.lent_by for o in owners)
        }
        if owners and pick.random() < 0.6:
            owner, start = pick.choice(owners), pick.choice([None, now + timedelta(minutes=30)])
            parts = [
                n for n in sorted(self.host.spec) if self.host.cards_named(n) <= self.host.cards_named(owner.device)
            ]
            key = pick.choice([repo for repo in REPOS if repo != owner.owner]), pick.choice([owner.device, *parts])
            loan = Grant(*key, True, now + timedelta(hours=1), lent_by=owner.owner, start=start)
            loans[loan.key] = loan
        return [loan for key, loan in loans.items() if (*key[:2], "") not in taken]

    @contextlib.contextmanager
    def failing(self):
        """One step fails, or all from one on, or the process dies there."""
        steps, error = itertools.count(), self.random.choice([None, None, GpugateError("Failed."), Killed()])
        first, is_lasting = self.random.randrange(25), self.random.random() < 0.5

        def fault(_step):
            number = next(steps)
            if error and (number == first or (number > first and is_lasting)):
                self.seen.add(type(error).__name__)
                raise error

        self.host.fault = fault
        with contextlib.suppress(Killed):
            yield
        self.host.fault = lambda _step: None

    def warden_interrupts(self):
        """It takes a turn of its own while the run waits for a container."""
        during_wait, self.host.during_wait = self.host.during_wait, lambda: None
        if self.host.seconds == self.started and self.random.random() < 0.5:
            self.host.let_warden_act()
        self.host.during_wait = during_wait

    def run(self):
        host, wanted, standing = self.host, self.declaration(), {grant.key: grant for grant in self.in_force()}
        terms = {"on_revoke": self.random.choice(["stop", "stop", "report"])}
        before = [(grant.owner, grant.cards) for grant in standing.values()]
        self.protect(before, self.cards_by(wanted))
        host.during_wait, result, self.started = self.warden_interrupts, None, host.seconds
        with self.failing(), contextlib.suppress(GpugateError):
            result = host.run(*wanted, **terms)
        host.during_wait = lambda: None
        host.let_warden_act()
        if result and not result["failure"]:
            self.in_force()
            assert {(g.key, g.terms) for g in self.stored_grants if not g.is_called_back} == {
                (g.key, g.terms) for g in wanted
            }
            assert not host.run(*wanted, **terms)["changed"]
            self.seen.add("a wait" if any("once it is empty" in each for each in result["warnings"]) else "a run")
        elif result and "did not stop in time" in result["failure"]:
            self.seen.add("a stuck job")

    def cards_after(self, wish, old):
        """A shared grant follows its name to other cards, and a reservation stays with its own."""
        named = self.host.cards_named(wish.device)
        if not old or bool(old.lent_by) != bool(wish.lent_by):
            return named
        had = old.cards | old.lent
        return had if named <= had or (old.exclusive and wish.exclusive) else named

    def cards_by(self, wanted):
        """Who has which cards now, going by a declaration alone."""
        now = self.host.clock
        recorded = {grant.key: grant for grant in self.stored_grants if not grant.has_ended(now)}
        due = [grant for grant in wanted if (grant.start or now) <= now and not grant.has_ended(now)]
        cards = {grant: self.cards_after(grant, recorded.get(grant.key)) for grant in due}
        lent = {card for grant in due if grant.lent_by for card in cards[grant]}
        return [(grant.owner, cards[grant] if grant.lent_by else cards[grant] - lent) for grant in due]

    def start_job(self):
        if grants := self.in_force():
            grant, pick = self.random.choice(grants), self.random.choice
            temper, engine = pick(["obeys"] * 4 + ["ignores"] * 2 + ["stuck"]), pick(["answers", "hangs", "refuses"])
            job = self.host.start(grant.owner, grant.device, temper=temper, engine=engine)
            if job and self.random.random() < 0.2:
                job.names = ()

    def restart_by_policy(self):
        """An engine asks no gate, and yet starts nothing that the gate would refuse."""
        self.host.let_warden_act()
        for job in self.random.sample(self.host.jobs, min(1, len(self.host.jobs))):
            for name in job.names:
                is_refused = bool(self.host.admission(job.repo).refusal(name))
                assert (self.host.start_past_the_gate(job.repo, name) is None) == is_refused

    def damage_the_ledger(self):
        if (path := self.host.ledger.path).exists():
            text, self.protected = path.read_text(), set(self.host.running())
            path.unlink() if self.random.random() < 0.5 else path.write_text(text[:-9])
            self.host.let_warden_act()
            assert not [name for name in self.host.spec for repo in REPOS if self.host.start_past_the_gate(repo, name)]
            path.write_text(text)
            self.protected = set()
            self.host.let_warden_act()
            self.seen.add("damage")

    def end_job(self):
        if jobs := self.host.running():
            self.random.choice(jobs).is_running = False

    def protect_from_the_warden(self):
        """It may take only the cards whose loan is due."""
        standing = [(grant.owner, grant.cards) for grant in self.in_force()]
        booked = [g for g in self.stored_grants if g.lent_by and (g.start or self.host.clock) <= self.host.clock]
        leaving = {card for g in booked if g.state != "active" and not g.has_ended(self.host.clock) for card in g.cards}
        self.protect([(repo, cards - leaving) for repo, cards in standing])

    def pass_time(self):
        self.host.pass_time(minutes=40)
        self.protect_from_the_warden()
        with self.failing():
            self.host.let_warden_act()

    def change_specs(self):
        """Indexes move, or the spec is gone for a while. A job whose names are unreadable cannot be excused."""
        self.protect_from_the_warden()
        self.protected = {job for job in self.protected if self.has_names(job)}
        self.host.renumber(*self.random.sample(CARDS, self.random.choice([0, 2, 3, 3])))
        self.host.spec |= PAIRS
        self.host.let_warden_act()

    def has_names(self, job):
        return job.names and (job.repo, *job.names) in {grant.key for grant in self.in_force()}

    def play(self, moves):
        rules = [self.run] * 5 + [self.start_job] * 5 + [self.end_job, self.pass_time, self.change_specs]
        rules += [self.restart_by_policy, self.damage_the_ledger]
        rules += [self.pass_time, self.end_job] * 2 * self.lends
        for _move in range(moves):
            self.random.choice(rules)()
            self.protected = set()
        self.host.let_warden_act()
        self.seen |= {event for event in ("borrow", "return") if self.host.logged(event)}
        logged = {entry["container"] for entry in self.host.logged("stop")}
        assert {job.name for job in self.host.jobs if job.signals} <= logged


@pytest.mark.parametrize("batch", range(4))
def test_no_job_is_harmed_no_card_is_shared_and_every_stop_is_on_record(batch, tmp_path):
    seen = set()
    for seed in range(12 * batch, 12 * batch + 12):
        folder = tmp_path / f"seed-{seed}"
        folder.mkdir()
        (folder / "ledger.json.bak").write_text("somebody's copy")
        with FakeHost(folder) as host:
            machine = Machine(host, seed)
            machine.play(moves=30)
        seen |= machine.seen
        assert (folder / "ledger.json.bak").read_text() == "somebody's copy"
    assert seen == {"a run", "a wait", "a stuck job", "damage", "a stop", "GpugateError", "Killed"}


def test_the_same_holds_while_reserved_cards_are_lent(tmp_path):
    seen = set()
    for seed in range(12):
        (tmp_path / str(seed)).mkdir()
        with FakeHost(tmp_path / str(seed)) as host:
            machine = Machine(host, seed, lends=True)
            machine.play(moves=30)
        seen |= machine.seen
    assert seen >= {"borrow", "return", "a stop", "Killed"}
