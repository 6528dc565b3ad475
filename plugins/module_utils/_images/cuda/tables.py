"""Every version table, each under its source. What is missing here is reported as unknown, never estimated."""

from __future__ import annotations

from typing import NamedTuple

from ..._base.versions import Version

# Ceilings that nvidia-smi prints for branches that came with no CUDA release.
OTHER_CEILINGS: dict[int, Version] = {565: (12, 7)}

# The last release of each finished major, from the same table.
LAST_RELEASES: dict[int, Version] = {10: (10, 2), 11: (11, 8), 12: (12, 9)}

# The driver branches that a cuda-compat package accepts: a list, not a range.
# The ELF notes of the libraries in nvidia-container-toolkit 1.20.0, testdata/compat.
FORWARD_COMPAT_BRANCHES: dict[Version, tuple[int, ...]] = {
    (12, 9): (535, 550, 560, 565, 570, 575),
    (13, 1): (535, 550, 570, 575, 580, 590),
}

# The first CUDA that compiles for each compute capability, and the last of those that were dropped.
# CUDA.jl, CUDACore/src/compatibility.jl.
FIRST_CUDA: dict[Version, Version] = {
    (3, 5): (5, 0),
    (3, 7): (6, 5),
    (5, 0): (6, 0),
    (5, 2): (7, 0),
    (6, 0): (8, 0),
    (6, 1): (8, 0),
    (7, 0): (9, 0),
    (7, 5): (10, 0),
    (8, 0): (11, 0),
    (8, 6): (11, 1),
    (8, 7): (11, 4),
    (8, 9): (11, 8),
    (9, 0): (11, 8),
    (10, 0): (12, 8),
    (10, 3): (12, 9),
    (10, 7): (13, 4),
    (11, 0): (13, 0),
    (12, 0): (12, 8),
    (12, 1): (12, 9),
}
LAST_CUDA: dict[Version, Version] = {
    (3, 5): (11, 8),
    (3, 7): (11, 8),
    (5, 0): (12, 9),
    (5, 2): (12, 9),
    (6, 0): (12, 9),
    (6, 1): (12, 9),
    (7, 0): (12, 9),
}

# The last Linux driver branch for Kepler, and for Maxwell to Volta. NVIDIA's support schedule for legacy cards.
LAST_DRIVER_BRANCH: dict[Version, int] = {card: 470 if card < (5, 0) else 580 for card in LAST_CUDA}

# From this release on, cuDNN needs this compute capability whatever the CUDA. PyTorch's torch/backends/cudnn.
CUDNN_FLOOR_RELEASE: Version = (9, 11)
CUDNN_FLOOR_CAPABILITY: Version = (7, 5)

# The libraries without which a framework stays on the CPU, or fails at its first use of the card.
# XLA's dlopen_checker.cc, JAX's xla_cuda12/__init__.py, and CuPy's cupy_backends.
LOADED_BY_FRAMEWORK: dict[str, tuple[str, ...]] = {
    "TensorFlow": ("cudart", "cudnn", "cublas", "cufft", "cusolver", "cusparse"),
    "JAX": ("cudart", "cudnn", "cublas", "cufft", "cusolver", "cusparse", "cupti"),
    "CuPy": ("nvrtc", "cublas"),
}

# For each CUDA, the libraries whose soname has another major. An empty one changed within that CUDA. NVIDIA's wheels.
LIBRARY_VERSIONS: dict[int, dict[str, str]] = {
    11: {"cufft": "10", "cusolver": ""},
    12: {"cufft": "11", "cusolver": "11"},
    13: {"cufft": "12", "cusolver": "12", "cusparse": "12"},
}

# nvidia-smi's "Product Brand", and the name that NVIDIA_REQUIRE_* has for it. libnvidia-container, src/driver.c.
BRANDS: dict[str, str] = {
    "GeForce": "GeForce",
    "GeForce RTX": "GeForceRTX",
    "GRID": "GRID",
    "NVIDIA": "Nvidia",
    "NVIDIA Cloud Gaming": "CloudGaming",
    "NVIDIA RTX": "NvidiaRTX",
    "NVIDIA RTX Virtual Workstation": "VWS",
    "NVIDIA Virtual Applications": "VApps",
    "NVIDIA Virtual Compute Server": "VCS",
    "NVIDIA Virtual PC": "VPC",
    "NVS": "NVS",
    "Quadro": "Quadro",
    "Quadro RTX": "QuadroRTX",
    "Tesla": "Tesla",
    "Titan": "TITAN",
    "Titan RTX": "TitanRTX",
    "Unknown": "Unknown",
}

# The brands without forward compatibility: those that the nvidia/cuda images leave out from 12.5 on.
CONSUMER_BRANDS = frozenset({"GeForce", "GeForceRTX", "NVS", "TITAN", "TitanRTX"})

# The CUDA and cuDNN that each PyTorch release on PyPI depends on, for x86-64. The wheels' metadata.
PYTORCH_ON_PYPI: dict[Version, tuple[Version, Version]] = {
    (1, 13): ((11, 7), (8,)),
    (2, 0): ((11, 7), (8,)),
    (2, 1): ((12, 1), (8,)),
    (2, 2): ((12, 1), (8,)),
    (2, 3): ((12, 1), (8,)),
    (2, 4): ((12, 1), (9,)),
    (2, 5): ((12, 4), (9,)),
    (2, 6): ((12, 4), (9,)),
    (2, 7): ((12, 6), (9,)),
    (2, 8): ((12, 8), (9,)),
    (2, 9): ((12, 8), (9,)),
    (2, 10): ((12, 8), (9,)),
    (2, 11): ((13, 0), (9,)),
    (2, 12): ((13, 0), (9,)),
    (2, 13): ((13, 0), (9,)),
    (2, 14): ((13, 0), (9,)),
    (2, 15): ((13, 2), (9,)),
    (2, 16): ((13, 2), (9,)),
}

# The cards for which every recent release of TensorFlow, JAX and ONNX Runtime has machine code. Their wheels' fatbins.
USUAL_CAPABILITIES: tuple[Version, Version] = ((7, 0), (9, 0))

# Jetson's machine code runs on no other card of its generation. PyTorch's DEVICE_REQUIREMENT.
OWN_CODE_ONLY = frozenset({(5, 3), (6, 2), (7, 2), (8, 7), (10, 1)})

# The PTX versions whose CUDA is not four majors above them. The release notes in NVIDIA's PTX ISA manual.
PTX_ISA_CUDA: dict[Version, Version] = {(8, 6): (12, 7), (8, 7): (12, 8), (8, 8): (12, 9)}

# (first release, last release, CUDA) for frameworks whose CUDA follows from their own version.
# The wheels' metadata, Replicate's cog (TensorFlow) and ONNX Runtime's documentation.
FRAMEWORK_CUDA: dict[str, tuple[tuple[Version, Version, Version], ...]] = {
    "TensorFlow": (((2, 12), (2, 14), (11, 8)), ((2, 15), (2, 21), (12,))),
    "ONNX Runtime": (((1, 19), (1, 23), (12,)), ((1, 32), (1, 32), (13,))),
}


class Drivers(NamedTuple):
    """A driver number for each system. WSL uses the Windows driver. A bare branch stands in for an unpublished one."""

    linux: str
    windows: str


# The first driver whose ceiling is each CUDA release.
# Up to 13.1: table 3 of NVIDIA's CUDA 13.1 release notes. Later rows: third parties' notes.
NATIVE_DRIVERS: dict[Version, Drivers] = {
    (10, 2): Drivers("440.33", "441.22"),
    (11, 0): Drivers("450.51.05", "451.48"),
    (11, 1): Drivers("455.23", "456.38"),
    (11, 2): Drivers("460.27.03", "460.82"),
    (11, 3): Drivers("465.19.01", "465.89"),
    (11, 4): Drivers("470.42.01", "471.11"),
    (11, 5): Drivers("495.29.05", "496.04"),
    (11, 6): Drivers("510.39.01", "511.23"),
    (11, 7): Drivers("515.43.04", "516.01"),
    (11, 8): Drivers("520.61.05", "520.06"),
    (12, 0): Drivers("525.60.13", "527.41"),
    (12, 1): Drivers("530.30.02", "531.14"),
    (12, 2): Drivers("535.54.03", "536.25"),
    (12, 3): Drivers("545.23.06", "545.84"),
    (12, 4): Drivers("550.54.14", "551.61"),
    (12, 5): Drivers("555.42.02", "555.85"),
    (12, 6): Drivers("560.28.03", "560.76"),
    (12, 8): Drivers("570.26", "570.65"),
    (12, 9): Drivers("575.51.03", "576.02"),
    (13, 0): Drivers("580.65.06", "580"),
    (13, 1): Drivers("590.44.01", "590"),
    (13, 2): Drivers("595.45.04", "595"),
    (13, 3): Drivers("610.43.02", "610"),
    (13, 4): Drivers("615", "615"),
}


# The first driver that runs every release of a major. docs.nvidia.com/deploy/cuda-compatibility
MINOR_VERSION_DRIVERS: dict[int, Drivers] = {
    11: Drivers("450.80.02", "452.39"),
    12: Drivers("525.60.13", "527.41"),
    13: Drivers("580.65.06", "580"),
}


class PytorchBuild(NamedTuple):
    cuda: Version
    first: Version
    last: Version
    lowest_capability: Version


# The releases in each of PyTorch's wheel indexes, for x86-64, and the oldest card that they have kernels for.
# The support matrices in PyTorch's RELEASE.md, and its .ci/manywheel/build_cuda.sh.
PYTORCH_BUILDS = (
    PytorchBuild((11, 3), (1, 10), (1, 12), (3, 7)),
    PytorchBuild((11, 6), (1, 12), (1, 13), (3, 7)),
    PytorchBuild((11, 7), (1, 13), (2, 0), (3, 7)),
    PytorchBuild((11, 8), (2, 0), (2, 7), (3, 7)),
    PytorchBuild((12, 1), (2, 1), (2, 5), (5, 0)),
    PytorchBuild((12, 4), (2, 4), (2, 6), (5, 0)),
    PytorchBuild((12, 6), (2, 6), (2, 14), (5, 0)),
    PytorchBuild((12, 8), (2, 8), (2, 10), (7, 0)),
    PytorchBuild((12, 8), (2, 11), (2, 11), (7, 5)),
    PytorchBuild((12, 9), (2, 8), (2, 8), (7, 0)),
    PytorchBuild((13, 0), (2, 9), (2, 15), (7, 5)),
    PytorchBuild((13, 2), (2, 12), (2, 16), (7, 5)),
)
