"""The warden, the one process that is always up. It has a file for each duty."""
