"""What the gate admits. Nothing here does I/O."""
