"""What is kept of one file's content. Nothing is executed: Python sources are read with patterns."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from ..._base.versions import dotted
from .elf import ELF_MAGIC, Links
from .fatbin import read_fatbins
from .stream import Stream

# Paths are matched by their ends, since an installer's cache may hold the bytes and the environment only a link.
TORCH_VERSION = "torch/version.py"
TORCH_CONFIG = "torch/include/ATen/cuda/CUDAConfig.h"
TORCH_HIP = "torch/lib/libtorch_hip.so"
TENSORFLOW_INFO = "tensorflow/python/platform/build_info.py"
ONNX_INFO = "onnxruntime/capi/build_and_package_info.py"
LOADER_CONFIG = re.compile(r"etc/ld\.so\.conf(?:\.d/[^/]+\.conf)?")
# These choose their kernels for the card as they run, and every release of them serves all that its CUDA does.
NVIDIA_LIBRARY = re.compile(
    r"lib(?:cu(?:dart|da|blas|dnn|fft|file|pti|rand|solver|sparse|tensor|inj|dss)(?:Lt|Mg|Mp|w|64)?(?:_\w+)?"
    r"|nccl|npp\w*|nv[\w-]+)(?:-[0-9a-f]{8})?\.so"
)

_TEXTS = (TORCH_VERSION, TORCH_CONFIG, TENSORFLOW_INFO, ONNX_INFO)
_MAX_TEXT = 16_384
_KEYS = "__version__|cuda|hip|cuda_version|cudnn_version|is_cuda_build|is_rocm_build"
# As an assignment, or as an item of a dict or of a list of pairs.
_SETTING = re.compile(
    rf"""(?<![\w.])({_KEYS})['"]?(?:: [^=\n,]{{1,20}}(?= =))? ?[=:,] ?['"]?([0-9][\w.+-]{{0,60}}|True|False)"""
)
_TORCH_TARGET = re.compile(r"code=((?:sm|compute)_[0-9]{2,4}[af]?)\b")
_TENSORFLOW_TARGET = re.compile(r"""['"](sm|compute)_([0-9]{2,4}[af]?)['"]""")

Facts = dict[str, Any]


def is_worth_reading(path: str, head: bytes) -> bool:
    if head.startswith(ELF_MAGIC):
        return not NVIDIA_LIBRARY.match(path.rpartition("/")[2])
    return path.endswith(_TEXTS) or (path.startswith("etc/ld") and bool(LOADER_CONFIG.fullmatch(path)))


def read_facts(path: str, pieces: Iterable[bytes]) -> Facts:
    content = Stream(pieces)
    head = content.peek(_MAX_TEXT)
    if head.startswith(ELF_MAGIC):
        return _binary_facts(path, head, content)
    text = head.decode(errors="replace")
    if path.endswith(TORCH_CONFIG):
        return _targets(_TORCH_TARGET.findall(text))
    if not path.endswith(_TEXTS):
        return {"folders": [line.partition("#")[0].strip()[:256] for line in text.splitlines()[:64]]}
    # To TensorFlow, compute_90 means machine code as well as PTX.
    named = _TENSORFLOW_TARGET.findall(text)
    settings = dict(_SETTING.findall(text))
    return {**settings, **_targets([f"{each}_{number}" for kind, number in named for each in (kind, "sm")])}


def _targets(names: list[str]) -> Facts:
    return {"groups": [[sorted(set(names))[:64], 1]]} if names else {}


def _binary_facts(path: str, head: bytes, content: Stream) -> Facts:
    links = Links(head, amd=path.endswith(TORCH_HIP))
    watched = links.watch(content.rest())
    fatbins = read_fatbins(Stream(watched))
    for _piece in watched:
        pass
    facts = {
        "groups": [[list(targets), count] for targets, count in fatbins.groups.items()],
        "ptx_isa": dotted(fatbins.ptx_isa),
        "compiler": dotted(fatbins.cuda),
        "needed": links.needed()[:64],
        "amd_targets": sorted({name for name in links.names.values() if name.startswith("gfx")})[:64],
    }
    return {key: value for key, value in facts.items() if value}
