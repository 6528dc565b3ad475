"""Grants: their rules and their records. Nothing here touches systemd or a container."""
