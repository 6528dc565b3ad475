"""Setting repos up on a host, and taking them off it."""
