"""A free card on any host: what one host offers, asking the others, and the verbs `free` and `pick`."""
