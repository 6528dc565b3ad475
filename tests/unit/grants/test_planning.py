import itertools
from datetime import timedelta

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.access import Observed, access
from ansible_collections.gpugate.host.plugins.module_utils._access.admission import admission_of
from ansible_collections.gpugate.host.plugins.module_utils._access.grants import Grant, pass_cards, settle
from ansible_collections.gpugate.host.plugins.module_utils._access.holders import Holder, Standing, stay_of
from ansible_collections.gpugate.host.plugins.module_utils._access.ledger import Ledger
from ansible_collections.gpugate.host.plugins.module_utils._access.planning import (
    explain_undefined,
    plan_grants,
    undefined_names,
)
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from support.cards import NOW, card_map, nvidia_names

MINORS = {"GPU-a": 0, "GPU-b": 1, "GPU-c": 2}
GPU0, GPU1, ALL = "nvidia.com/gpu=0", "nvidia.com/gpu=1", "nvidia.com/gpu=all"
HOUR = timedelta(hours=1)


def machine(*cards):
    return card_map(nvidia_names(cards, MINORS))


TWO, SWAPPED = machine("GPU-a", "GPU-b"), machine("GPU-b", "GPU-a")


def planned(wanted, recorded=(), cards=TWO, now=NOW, **options):
    return pass_cards(plan_grants(recorded, wanted, cards, now, **options), {}, cards, now)


def revoked_holders(holders, grants, now):
    return [each for each in holders if stay_of(each, frozenset(), grants, now).standing is Standing.REVOKED]


def states(grants):
    return [grant.state for grant in grants]


def test_reservations_swap_in_one_run_in_any_order():
    recorded = planned([Grant("a", GPU0, True), Grant("b", GPU1, True)])
    for wanted in itertools.permutations([Grant("a", GPU1, True), Grant("b", GPU0, True)]):
        plan = plan_grants(recorded, wanted, TWO, NOW)
        assert [(grant.owner, *grant.cards) for grant in plan] == [("a", "GPU-b"), ("b", "GPU-a")]
        assert all(grant.awaits == grant.cards for grant in plan)


def test_one_repo_may_hold_its_reserved_card_under_several_names():
    assert states(planned([Grant("a", GPU0, True), Grant("a", ALL, True)])) == ["active", "active"]


def test_a_shared_grant_cannot_become_exclusive_under_another():
    recorded = planned([Grant("a", GPU0), Grant("b", ALL)])
    with pytest.raises(GpugateError, match="both reach card GPU-a"):
        planned([Grant("a", GPU0, True), Grant("b", ALL)], recorded)


def test_a_shared_grant_follows_its_name_onto_a_free_card():
    (grant,) = settle(planned([Grant("a", ALL)]), machine("GPU-a", "GPU-b", "GPU-c"), NOW)
    assert (grant.state, grant.cards) == ("active", set(MINORS))


def test_a_reservation_outlives_its_name_and_still_blocks():
    recorded = planned([Grant("a", GPU1, True)])
    only_b = machine("GPU-b")
    assert states(planned([Grant("a", GPU1, True)], recorded, only_b)) == ["missing"]
    with pytest.raises(GpugateError, match="both reach card GPU-b"):
        planned([Grant("a", GPU1, True), Grant("b", GPU0)], recorded, only_b)


def test_uuid_names_cure_a_swap():
    recorded = settle(planned([Grant("a", GPU0, True), Grant("b", GPU1)]), SWAPPED, NOW)
    assert states(recorded) == ["suspended", "suspended"]
    by_uuid = [Grant("a", "nvidia.com/gpu=GPU-a", True), Grant("b", "nvidia.com/gpu=GPU-b")]
    assert states(planned(by_uuid, recorded, SWAPPED)) == ["active", "active"]


def test_accepting_a_move_cannot_take_a_reserved_card():
    wanted = [Grant("a", "nvidia.com/gpu=GPU-a", True), Grant("b", GPU1)]
    with pytest.raises(GpugateError, match="both reach card GPU-a"):
        planned(wanted, planned(wanted), SWAPPED, accept_moved=True)


def test_an_ended_loan_stays_ended_when_the_clock_goes_back_and_returns_only_with_a_new_end():
    loan = [Grant("a", GPU0, True, NOW + HOUR)]
    recorded = planned(loan)
    assert admission_of(access(Ledger(recorded), Observed(), NOW + HOUR), "a").refusal(GPU0).startswith("the grant of")
    ended = settle(recorded, TWO, NOW + HOUR)
    assert states(planned(loan, ended, now=NOW)) == ["expired"]
    renewal = plan_grants(ended, [Grant("a", GPU0, True, NOW + 2 * HOUR)], TWO, NOW + HOUR)
    assert (states(renewal), states(pass_cards(renewal, {}, TWO, NOW + HOUR))) == (["arriving"], ["active"])


def test_only_a_new_live_grant_needs_a_spec():
    gone, typo, past = Grant("a", GPU1), Grant("a", "nvidia.com/gpu=7"), Grant("b", GPU1, until=NOW)
    assert undefined_names(planned([gone]), [gone, typo, past], machine("GPU-a"), NOW) == [typo]


def test_wsl_says_why_one_card_has_no_name():
    assert "Use nvidia.com/gpu=all" in explain_undefined(Grant("a", GPU0), card_map({ALL: ["/dev/dxg"]}), (), "wsl")
    assert "Use nvidia.com/gpu=all" in admission_of(access(Ledger(platform="wsl"), Observed(), NOW), "a").refusal(GPU0)


@pytest.mark.parametrize(
    ("wanted", "card", "revoked"),
    [
        ([], "GPU-a", True),
        ([Grant("a", GPU1)], "GPU-a", True),
        ([Grant("b", GPU0)], "GPU-a", True),
        ([Grant("a", GPU0, until=NOW)], "GPU-a", True),
        ([Grant("a", ALL)], "GPU-a", False),
        ([Grant("a", GPU0)], "GPU-b", False),
    ],
)
def test_a_job_is_condemned_by_its_card_unless_the_hardware_moved(wanted, card, revoked):
    holder = Holder("a", "job", "1", (GPU0,), frozenset({card}))
    assert bool(revoked_holders([holder], planned(wanted), NOW)) == revoked


def test_a_card_that_nothing_identifies_condemns_no_job_of_a_repo_whose_card_is_missing():
    holder = Holder("a", "job", "1", (), frozenset({"/dev/nvidia0"}))
    assert revoked_holders([holder], settle(planned([Grant("a", GPU0)]), machine(), NOW), NOW) == []
    assert revoked_holders([holder], planned([Grant("a", GPU1)]), NOW) == [holder]
