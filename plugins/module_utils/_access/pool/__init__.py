"""The pool: cards that repos take by themselves, the claims on them, and the queue for them."""
