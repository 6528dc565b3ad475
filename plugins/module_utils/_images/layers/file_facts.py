"""What is kept of one file's content. Nothing is executed: Python sources are read with patterns."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from ..._base.versions import dotted
from ..cuda.contents import PYTORCH
from .elf import ELF_MAGIC, Links, read_fatbins
from .tar import Stream

# Paths are matched by their ends, since an installer's cache may hold the bytes and the environment only a link.
TORCH_VERSION = "torch/version.py"
TORCH_CONFIG = "torch/include/ATen/cuda/CUDAConfig.h"
TORCH_HIP = "torch/lib/libtorch_hip.so"
TENSORFLOW_INFO = "tensorflow/python/platform/build_info.py"
ONNX_INFO = "onnxruntime/capi/build_and_package_info.py"
LOADER_CONFIG = re.compile(r"etc/ld\.so\.conf(?:\.d/[^/]+\.conf)?")
# A wheel's repair tool gives a library this mark, and the path to it to whatever needs it.
PRIVATE_NAME = re.compile(r"-[0-9a-f]{8}\.so")

_TEXTS = (TORCH_VERSION, TORCH_CONFIG, TENSORFLOW_INFO, ONNX_INFO)
_RECORD = re.compile(r"(?:tensorflow|jax_cuda[0-9]+_plugin)-[^/]+\.dist-info/METADATA$")
_LEAST_CUDNN = re.compile(r"Requires-Dist: nvidia-cudnn-cu[^;\n]{0,40}?[>=]=([0-9]{1,2}\.[0-9]{1,2})")
_FRAMEWORK_LIBRARIES = {"libc10": PYTORCH, "libtorch": PYTORCH, "libtensorflow": "TensorFlow"}
_DRIVER = "libcuda.so"
_MAX_TEXT = 16_384
_KEYS = "__version__|cuda|hip|cuda_version|cudnn_version|is_cuda_build|is_rocm_build"
# As an assignment, or as an item of a dict or of a list of pairs.
_SETTING = re.compile(
    rf"""(?<![\w.])({_KEYS})['"]?(?:: [^=\n,]{{1,20}}(?= =))? ?[=:,] ?['"]?([0-9][\w.+-]{{0,60}}|True|False)"""
)
_TORCH_TARGET = re.compile(r"code=((?:sm|compute)_[0-9]{2,4}[af]?)\b")
_TENSORFLOW_TARGET = re.compile(r"""['"](sm|compute)_([0-9]{2,4}[af]?)['"]""")

Facts = dict[str, Any]


def stem_of(soname: str) -> str:
    """Return what all versions of a library have in common, such as `libcublas`."""
    return PRIVATE_NAME.sub(".so", soname).partition(".so")[0]


def is_worth_reading(path: str, head: bytes) -> bool:
    if head.startswith(ELF_MAGIC) or path.endswith(_TEXTS):
        return True
    if path.endswith("/METADATA"):
        return bool(_RECORD.search(path))
    return path.startswith("etc/ld") and bool(LOADER_CONFIG.fullmatch(path))


def read_facts(path: str, pieces: Iterable[bytes]) -> Facts:
    content = Stream(pieces)
    head = content.peek(_MAX_TEXT)
    if head.startswith(ELF_MAGIC):
        return _binary_facts(path, head, content)
    text = head.decode(errors="replace")
    if path.endswith(TORCH_CONFIG):
        return _targets(_TORCH_TARGET.findall(text))
    if path.endswith("/METADATA"):
        least = _LEAST_CUDNN.search(text)
        return {"least_cudnn": least[1]} if least else {}
    if not path.endswith(_TEXTS):
        return {"folders": [line.partition("#")[0].strip()[:256] for line in text.splitlines()[:64]]}
    # To TensorFlow, compute_90 means machine code as well as PTX.
    named = _TENSORFLOW_TARGET.findall(text)
    settings = dict(_SETTING.findall(text))
    return {**settings, **_targets([f"{each}_{number}" for kind, number in named for each in (kind, "sm")])}


def _targets(names: list[str]) -> Facts:
    return {"groups": [[sorted(set(names))[:64], 1]]} if names else {}


def _binary_facts(path: str, head: bytes, content: Stream) -> Facts:
    """`needed` are the CUDA libraries that it is linked to, and `named` those that it may load by name."""
    links = Links(head, amd=path.endswith(TORCH_HIP))
    watched = links.watch(content.rest())
    fatbins = read_fatbins(Stream(watched))
    for _piece in watched:
        pass
    names, linked = set(links.names.values()), links.needed()
    no_cuda = (_DRIVER, *_FRAMEWORK_LIBRARIES)
    needed = [name for name in linked if not name.startswith(no_cuda)]
    # A tool that renames a needed library leaves the old name behind.
    known = {stem_of(name) for name in needed}
    named = (name for name in names if name.startswith("lib") and stem_of(name) not in known)
    facts = {
        "groups": [[list(targets), count] for targets, count in fatbins.groups.items()],
        "ptx_isa": dotted(fatbins.ptx_isa),
        "compiler": dotted(fatbins.cuda),
        "needed": needed[:64],
        "named": sorted(name for name in named if not name.startswith(no_cuda))[:64],
        "driver": any(name.startswith(_DRIVER) for name in names),
        "amd_targets": sorted(name for name in names if name.startswith("gfx"))[:64],
    }
    if any(facts.values()):
        facts["rpath"] = sorted((name for name in names if name.startswith("/")), key=lambda name: (len(name), name))[
            :64
        ]
        extended = (each for start, each in _FRAMEWORK_LIBRARIES.items() for name in linked if name.startswith(start))
        facts["extends"] = next(extended, "")
    return {key: value for key, value in facts.items() if value}
