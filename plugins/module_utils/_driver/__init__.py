"""Upgrading NVIDIA's driver with no work lost: the plan, the steps and the proof."""
