"""What happened to each container and volume, and who did it."""
