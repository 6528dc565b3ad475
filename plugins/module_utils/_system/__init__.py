"""The host as the kernel, systemd and Docker show it, and what site.yml left on it."""
