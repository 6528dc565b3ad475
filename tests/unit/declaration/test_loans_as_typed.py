from datetime import date

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._declare.findings import Findings
from ansible_collections.gpugate.host.plugins.module_utils._declare.repos import (
    as_declared,
    check_names_apart,
    gather_repos,
    read_repos,
)
from support.cards import NOW

GPU = "nvidia.com/gpu=1"
OWNER = {"name": "nlp", "grants": [{"device": GPU, "exclusive": True}]}
LOAN = {"device": GPU, "lent_by": "nlp", "from": date(2027, 3, 5), "until": date(2027, 3, 8)}


def borrower(name="vision", **edits):
    return {"name": name, "grants": [{key: value for key, value in (LOAN | edits).items() if value is not ...}]}


def mistakes(*repos):
    findings = Findings()
    check_names_apart(gather_repos(repos, findings).values(), NOW, findings)
    return " ".join(map(str, findings.mistakes))


def test_loans_that_follow_one_another_are_valid_and_read_back_the_same():
    typed = [OWNER, borrower(), borrower("speech", **{"from": "8 Mar 2027", "until": "2027-03-09", "exclusive": "yes"})]
    repos = read_repos(typed)
    assert mistakes(*typed) == ""
    assert read_repos([as_declared(repo) for repo in repos]) == repos
    assert [repo.grants[0].exclusive for repo in repos] == [True] * 3


def test_one_borrower_may_have_a_card_on_two_weekends():
    first, second = LOAN, LOAN | {"from": date(2027, 3, 12), "until": date(2027, 3, 15)}
    typed = [OWNER, {"name": "vision", "grants": [first, second]}]
    assert mistakes(*typed) == ""
    assert [(loan.start.day, loan.until.day) for loan in read_repos(typed)[1].grants] == [(5, 8), (12, 15)]
    for other, cause in (({"from": date(2027, 3, 7)}, "overlap in time"), ({"from": LOAN["from"]}, "there twice")):
        assert cause in mistakes(OWNER, {"name": "vision", "grants": [first, second | other]})


@pytest.mark.parametrize(
    ("repos", "cause"),
    [
        ([borrower(until=...)], "needs an end"),
        ([borrower(lent_by=...)], "Add `lent_by`"),
        ([borrower(lent_by="vision")], "this repo itself"),
        ([borrower(lent_by="npl")], "no repo that has reserved"),
        ([borrower(exclusive=False)], "the borrower's alone"),
        ([borrower(until=LOAN["from"])], "end a day later"),
        ([borrower(lent_by=..., lender="nlp")], "name the owner in `lent_by`"),
        ([borrower(), borrower("speech", **{"from": ...})], "overlap in time"),
    ],
)
def test_a_mistake_is_named(repos, cause):
    assert cause in mistakes(OWNER, *repos)
