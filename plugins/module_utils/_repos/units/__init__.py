"""The text of the systemd units."""
