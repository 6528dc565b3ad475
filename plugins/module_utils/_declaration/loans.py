"""What can be told of a loan with `lent_by` from the declaration alone."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from .._grants.grant import Grant
from .findings import Findings


def checked_loan(grant: Grant, keys: Collection[str], where: str, findings: Findings) -> Grant:
    """Return the grant, which is exclusive if it is such a loan. `keys` are those that were typed."""
    if "lent_by" not in keys:
        if "from" in keys:
            findings.refuse(
                f"{where}.from",
                "is for a loan of a reserved card. Add `lent_by`, or remove it: a grant starts with the run that "
                "records it.",
            )
        return grant
    if grant.lent_by == grant.repo:
        findings.refuse(f"{where}.lent_by", "names this repo itself. Put the loan under the borrower.")
    if "until" not in keys:
        findings.refuse(where, "a loan with `lent_by` needs an end. Add it, like until: 2027-01-04 09:00.")
    if "exclusive" in keys and not grant.exclusive:
        findings.refuse(f"{where}.exclusive", "a card that is lent is the borrower's alone. Remove this line.")
    if grant.start and grant.until and grant.start >= grant.until:
        findings.refuse(
            where, "`from` is not before `until`. A date with no time is the start of that day, so end a day later."
        )
    return replace(grant, exclusive=True)
