"""The GPUs of a host: finding them, publishing them as CDI specs, and recording them."""
