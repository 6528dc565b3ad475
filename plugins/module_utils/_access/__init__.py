"""Who may use each card: the ledger, the decision, and carrying it out."""
