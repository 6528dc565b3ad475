"""Whatever is granted, revoked, ends or is renumbered, no two repos can open a reserved card."""

from datetime import timedelta

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from ansible_collections.gpugate.host.plugins.module_utils._access.access import Observed, access
from ansible_collections.gpugate.host.plugins.module_utils._access.grants import Grant, pass_cards, settle
from ansible_collections.gpugate.host.plugins.module_utils._access.ledger import Ledger
from ansible_collections.gpugate.host.plugins.module_utils._access.planning import plan_grants, undefined_names
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._cards.catalog import CardMap
from support.cards import NOW, catalog, nvidia_names

CARDS = ("GPU-a", "GPU-b", "GPU-c")
REPOS = ("red", "green", "blue")
NAMES = sorted(nvidia_names(CARDS, dict(zip(CARDS, range(3)))))


class Host(RuleBasedStateMachine):
    """The model tracks the true card behind each node, and the cards that each reservation was made for."""

    def __init__(self):
        super().__init__()
        self.now, self.grants, self.reserved = NOW, (), {}
        self.renumber(CARDS, (0, 1, 2), 3, regenerate=True)

    def true_cards(self, name):
        return {self.behind[node] for node in self.spec.get(name, ()) if node in self.behind}

    def apply(self, wanted, accept_moved=False):
        if undefined_names(self.grants, wanted, self.card_map, self.now):
            return
        try:
            plan = plan_grants(self.grants, wanted, self.card_map, self.now, accept_moved)
        except GpugateError:
            return
        earlier = {g.key: g for g in self.grants if not g.has_ended(self.now)}
        self.grants = pass_cards(plan, {}, self.card_map, self.now)
        for grant in (g for g in self.grants if g.exclusive and not g.has_ended(self.now)):
            if (
                grant.key not in earlier
                or not earlier[grant.key].exclusive
                or (accept_moved and grant.state == "active")
            ):
                self.reserved[grant.key] = self.true_cards(grant.device) if grant.state == "active" else set()

    @rule(repo=st.sampled_from(REPOS), name=st.sampled_from(NAMES), exclusive=st.booleans(), hours=st.integers(0, 2))
    def grant(self, repo, name, exclusive, hours):
        new = Grant(repo, name, exclusive, self.now + timedelta(hours=hours) if hours else None)
        self.apply([*(grant for grant in self.grants if grant.key != new.key), new])

    @rule(position=st.integers(0, 4))
    def revoke(self, position):
        self.apply([grant for index, grant in enumerate(self.grants) if index != position])

    @rule(accept_moved=st.booleans())
    def run_again(self, accept_moved):
        self.apply(self.grants, accept_moved)

    @rule()
    def expire(self):
        self.now += timedelta(hours=1)
        self.grants = settle(self.grants, self.card_map, self.now)

    @rule(
        order=st.permutations(CARDS),
        minors=st.permutations(range(3)),
        count=st.integers(2, 3),
        regenerate=st.booleans(),
    )
    def renumber(self, order, minors, count, regenerate):
        names = nvidia_names(order[:count], dict(zip(CARDS, minors)))
        self.behind = {node: card for card in order[:count] for node in names[f"nvidia.com/gpu={card}"]}
        if regenerate:
            self.spec = names
        self.card_map = CardMap(catalog(self.spec), self.behind, self.behind)
        self.grants = settle(self.grants, self.card_map, self.now)

    @invariant()
    def no_other_repo_can_open_a_reserved_card(self):
        decided = access(Ledger(self.grants), Observed(), self.now)
        admitted = {repo: decided.may_start(repo) for repo in REPOS}
        opens = {repo: {card for name in names for card in self.true_cards(name)} for repo, names in admitted.items()}
        for grant in self.grants:
            if grant.exclusive and not grant.has_ended(self.now):
                in_use = self.true_cards(grant.device) if grant.device in admitted[grant.owner] else set()
                for repo in set(REPOS) - {grant.owner}:
                    assert not opens[repo] & (self.reserved[grant.key] | in_use)


TestHost = Host.TestCase
TestHost.settings = settings(max_examples=150, stateful_step_count=30)
