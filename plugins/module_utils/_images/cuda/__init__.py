"""CUDA's rules, as pure functions: version tables, NVIDIA's requirements, and the verdict."""
