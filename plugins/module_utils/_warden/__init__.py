"""The warden, the one process that is always up: the table of its duties, and their runner."""
