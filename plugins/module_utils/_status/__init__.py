"""Reading a host's state, for people and for Prometheus."""
