"""Installing NVIDIA's Container Toolkit."""
