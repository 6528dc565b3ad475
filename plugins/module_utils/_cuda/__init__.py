"""Pure rules for which CUDA runs on which driver and card."""
