"""Making the kernel and the containers follow the grants."""
