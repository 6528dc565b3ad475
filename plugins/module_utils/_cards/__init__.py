"""The cards: CDI, detection, specs, load, health and NVIDIA's toolkit."""
